# Each programs/NAME.cpp becomes build/tests/bin/bench_NAME, which the target `benchmarks` builds and
# the default target does not. A programs/NAME.cmake beside it may set `libraries` to link more, or
# `leave_out` when an SDK is missing.

find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  message(STATUS "Google Benchmark was not found: leaving out the benchmarks")
  return()
endif()

add_custom_target(benchmarks)
file(GLOB files CONFIGURE_DEPENDS programs/*.cpp programs/*.cmake)
list(FILTER files INCLUDE REGEX "\\.cpp$")
foreach(source IN LISTS files)
  cmake_path(GET source STEM name)
  set(target bench_${name})
  set(leave_out OFF)
  set(libraries)
  include(${CMAKE_CURRENT_SOURCE_DIR}/programs/${name}.cmake OPTIONAL)
  if(leave_out)
    continue()
  endif()
  add_executable(${target} EXCLUDE_FROM_ALL ${source})
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE Tenon::core benchmark::benchmark_main ${libraries})
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(TARGET tenon_plugin_cpu)
    add_dependencies(${target} tenon_plugin_cpu)
  endif()
  add_dependencies(benchmarks ${target})
endforeach()
