# What the core and the profiler both compile: the files through which they exchange records.
add_library(tenon_rings INTERFACE)
target_include_directories(tenon_rings INTERFACE include)
target_link_libraries(tenon_rings INTERFACE Tenon::hal)
