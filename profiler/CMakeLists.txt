# Protobuf's own package knows which Abseil libraries a recent version needs; Debian 12 has none.
find_package(Protobuf QUIET CONFIG)
if(NOT Protobuf_FOUND)
  find_package(Protobuf QUIET)
endif()
if(NOT Protobuf_FOUND OR NOT TARGET protobuf::protoc OR NOT TARGET protobuf::libprotobuf-lite)
  message(STATUS "Leaving out the profiler: it needs protobuf and protoc")
  return()
endif()
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/trace.pb.cc ${generated}/trace.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} trace.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/src/file
  DEPENDS src/file/trace.proto)

# The page's three sources become one string in the program.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/page.html page/page.css page/page.js)
file(READ page/page.css style)
file(READ page/page.js script)
file(READ page/page.html page)
string(REPLACE "/* page.css */" "${style}" page "${page}")
string(REPLACE "/* page.js */" "${script}" page "${page}")
file(CONFIGURE OUTPUT ${generated}/page_template.hpp @ONLY
  CONTENT "#pragma once\ninline constexpr const char* page_template = R\"page(@page@)page\";\n")

# Writing traces: all that libtenon_profiler needs. Of the core it uses only headers.
add_library(tenon_prof_record STATIC
  ${generated}/trace.pb.cc src/text.cpp src/file/private_file.cpp src/file/writer.cpp
  src/record/translator.cpp src/record/recorder.cpp src/record/ring_folder.cpp)
target_include_directories(tenon_prof_record PUBLIC
  src ${PROJECT_SOURCE_DIR}/core/include ${PROJECT_SOURCE_DIR}/core)
target_include_directories(tenon_prof_record SYSTEM PUBLIC ${generated})
target_link_libraries(tenon_prof_record PUBLIC
  Tenon::hal tenon_rings protobuf::libprotobuf-lite Threads::Threads Boost::headers)
target_compile_options(tenon_prof_record PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(${generated}/trace.pb.cc PROPERTIES COMPILE_OPTIONS -w)

# Reading, analysing and showing them.
add_library(tenon_prof_report STATIC
  src/file/reader.cpp src/analysis/activity.cpp src/analysis/comparison.cpp src/analysis/idle_time.cpp
  src/analysis/attribution.cpp src/analysis/ranks.cpp src/analysis/wasted_work.cpp
  src/analysis/report.cpp src/analysis/timeline.cpp src/render/json.cpp src/render/terminal.cpp)
target_link_libraries(tenon_prof_report PUBLIC tenon_prof_record PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(tenon_prof_report PRIVATE $<$<CONFIG:Release>:-O1>)
set_source_files_properties(src/render/json.cpp src/render/terminal.cpp src/analysis/comparison.cpp
  PROPERTIES COMPILE_OPTIONS -O0)

tenon_add_library(profiler tenon_profiler src/record/recording.cpp)
target_link_libraries(tenon_profiler PUBLIC Tenon::core PRIVATE tenon_prof_record)
tenon_install_library(profiler profiler "Recording a Tenon program from inside it")

add_executable(tenon-prof cli/main.cpp cli/record.cpp)
target_link_libraries(tenon-prof PRIVATE tenon_prof_report CLI11::CLI11)
target_compile_definitions(tenon-prof PRIVATE TENON_VERSION="${PROJECT_VERSION}")
tenon_compile_quickly(tenon-prof)
tenon_install(profiler tenon-prof)
