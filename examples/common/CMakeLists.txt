# What the example programs share. Include its headers as "common/NAME.hpp".
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(tenon_examples_common STATIC ${sources})
target_include_directories(tenon_examples_common PUBLIC ..)
target_link_libraries(tenon_examples_common
  PUBLIC Tenon::core CLI11::CLI11 PRIVATE nlohmann_json::nlohmann_json ICU::uc PkgConfig::xxhash)
set_source_files_properties(report.cpp PROPERTIES COMPILE_OPTIONS -O0)
