# What plugin authors rely on: the ABI's baseline, the tutorial and the operator reference.

find_package(Python3 COMPONENTS Interpreter)
find_program(TENON_ABIDIFF abidiff)
if(Python3_FOUND AND TENON_ABIDIFF)
  add_test(NAME abi_guard
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/guard_test.py $<TARGET_FILE:tenon_core>)
  set_tests_properties(abi_guard PROPERTIES
    ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
else()
  message(STATUS "Python or abidiff was not found: leaving out the ABI guard")
endif()

set(page ${PROJECT_SOURCE_DIR}/docs/writing-a-plugin.md)
set(template ${PROJECT_SOURCE_DIR}/plugins/minimal/minimal.c)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/tutorial.cmake)
set(names acme acme_frozen)
set(batching ON OFF)
foreach(name batches IN ZIP_LISTS names batching)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${page} ${template} ${script}
    COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DTEMPLATE=${template} -DOUTPUT=${name}.c
      -DBATCHES=${batches} -P ${script})
  tenon_add_plugin(${name} DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins SOURCES ${name}.c)
  add_test(NAME conform_${name} COMMAND tenon-conform $<TARGET_FILE:tenon_plugin_${name}> --small)
endforeach()
# This one sees the 1.0 headers and no others.
set_target_properties(tenon_plugin_acme_frozen PROPERTIES
  LINK_LIBRARIES "" INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/frozen)

tenon_add_test(tutorial_test SOURCES tutorial_test.cpp LIBRARIES Tenon::core)
add_dependencies(tutorial_test tenon_plugin_acme tenon_plugin_acme_frozen tenon_plugin_cpu)

add_executable(print_operator_page operator_page.cpp)
target_link_libraries(print_operator_page PRIVATE Tenon::hal)
set_target_properties(print_operator_page PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
tenon_compile_quickly(print_operator_page)
set(page ${PROJECT_SOURCE_DIR}/docs/operators.md)
add_custom_target(operator_page COMMAND print_operator_page > ${page})
add_test(NAME operator_page_is_current COMMAND sh -c
  "\"$0\" | diff -u \"$1\" - || { echo 'Run: ninja -C build operator_page'; exit 1; }"
  $<TARGET_FILE:print_operator_page> ${page})

if(PROJECT_IS_TOP_LEVEL AND TARGET tenon-prof AND TARGET tenon-train)
  add_test(NAME release_1_0
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/release_1_0 ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(release_1_0 PROPERTIES LABELS long TIMEOUT 3600)
endif()
