if(NOT TARGET tenon-prof OR NOT TARGET tenon_plugin_npusim)
  return()
endif()

add_executable(prof_subject subject.cpp)
target_link_libraries(prof_subject PRIVATE Tenon::profiler Threads::Threads)
set_target_properties(prof_subject PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
tenon_compile_quickly(prof_subject)

tenon_add_test(record_test SOURCES attribution_test.cpp record_test.cpp
  LIBRARIES Tenon::profiler tenon_prof_report npusim_control LABELS sanitize)
add_dependencies(record_test tenon_plugin_minimal)

tenon_add_test(profiler_test LONG
  SOURCES analysis_test.cpp file_test.cpp fuzz_reader.cpp limits_test.cpp ring_folder_test.cpp
    tool_test.cpp
  LIBRARIES tenon_prof_report)
add_dependencies(profiler_test tenon-prof prof_subject tenon_plugin_npusim)
if(TARGET tenon-slow)
  add_dependencies(profiler_test tenon-slow)
endif()

find_package(nlohmann_json REQUIRED)
set(source ${PROJECT_SOURCE_DIR}/profiler/src)
file(GLOB consumers CONFIGURE_DEPENDS ${source}/analysis/*.cpp ${source}/render/*.cpp)
tenon_add_fuzzer(trace_reader
  SOURCES fuzz_reader.cpp ${source}/file/reader.cpp ${source}/text.cpp ${consumers}
  LIBRARIES tenon_prof_record nlohmann_json::nlohmann_json CORPUS data OPTIONS -max_len=20000)
