# How each operator is made of the general ones. The core and the conformance tool link this.

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenon_lowering STATIC ${sources})
target_include_directories(tenon_lowering PUBLIC include PRIVATE src)
target_link_libraries(tenon_lowering PUBLIC Tenon::hal)
# A recipe is made once for each shape.
target_compile_options(tenon_lowering PRIVATE $<$<CONFIG:Release>:-O1>)
