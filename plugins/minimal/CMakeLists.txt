# A project of its own, which needs only Tenon's ABI headers:
#
#   cmake -S . -B build -DTENON_INCLUDE_DIR=/path/to/include && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(TenonMinimal LANGUAGES C)

find_path(TENON_INCLUDE_DIR tenon/hal/plugin.h REQUIRED
  HINTS ${CMAKE_CURRENT_SOURCE_DIR}/../../hal/include DOC "The folder that holds tenon/hal")

add_library(tenon_plugin_minimal MODULE minimal.c)
target_include_directories(tenon_plugin_minimal PRIVATE ${TENON_INCLUDE_DIR})
set_target_properties(tenon_plugin_minimal PROPERTIES
  OUTPUT_NAME tenon_minimal C_STANDARD 11 C_EXTENSIONS OFF C_VISIBILITY_PRESET hidden)

# Inside Tenon's own tree the template serves the tests, and is not offered as a device.
if(NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(tenon_plugin_minimal PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${Tenon_BINARY_DIR}/tests/plugins)
endif()
