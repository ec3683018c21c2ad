# How tests are built and registered.

find_package(GTest REQUIRED)

# The tests with the label "sanitize", and all that they need.
add_custom_target(sanitized_tests)

# tenon_add_test(NAME [LONG] SOURCES ... [LIBRARIES ...] [LABELS ...]) makes build/tests/bin/NAME
# from GoogleTest sources, and registers all but its suites named Long*. With LONG, those become
# NAME_long, which has the label "long". The label "sanitize" puts NAME in the sanitizer runs.
function(tenon_add_test name)
  cmake_parse_arguments(arg "LONG" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main ${arg_LIBRARIES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  tenon_compile_quickly(${name})
  # Tests make many calls only to see what they throw.
  target_compile_options(${name} PRIVATE -Wno-unused-result)
  if(sanitize IN_LIST arg_LABELS)
    add_dependencies(sanitized_tests ${name})
  endif()
  if(TENON_SANITIZE)
    target_precompile_headers(${name} PRIVATE <gmock/gmock.h>)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 --gtest_filter=-Long*:*/Long*)
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT 900)
  if(arg_LONG)
    add_test(NAME ${name}_long COMMAND ${name} --gtest_brief=1 --gtest_filter=Long*:*/Long*)
    set_tests_properties(${name}_long PROPERTIES LABELS long TIMEOUT 14400
                         FAIL_REGULAR_EXPRESSION " 0 tests from 0 test suites")
  endif()
endfunction()

# tenon_add_fuzzer(NAME SOURCES ... [LIBRARIES ...] [CORPUS folder...] [OPTIONS ...]) makes
# fuzz_NAME, a libFuzzer program with ASan and UBSan, and a test of that name with the labels "fuzz"
# and "long", which builds and runs it. Clang compiles SOURCES whatever the build's compiler is, and
# only they are instrumented: list the harness and the parser's own sources. OPTIONS are libFuzzer's.
function(tenon_add_fuzzer name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;CORPUS;OPTIONS" ${ARGN})
  set(scripts ${PROJECT_SOURCE_DIR}/tests/fuzz)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
  set_target_properties(fuzz_${name} PROPERTIES
    CXX_COMPILER_LAUNCHER ${scripts}/compile CXX_LINKER_LAUNCHER ${scripts}/compile
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  list(TRANSFORM arg_CORPUS PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ REGEX "^[^/]")
  add_test(NAME fuzz_${name}
    COMMAND ${scripts}/run ${PROJECT_BINARY_DIR} fuzz_${name} ${arg_OPTIONS} ${arg_CORPUS})
  set_tests_properties(fuzz_${name} PROPERTIES LABELS "fuzz;long" RESOURCE_LOCK build TIMEOUT 86400)
endfunction()

# Tests find their data through this link, so that no path is compiled into them.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
file(CREATE_LINK ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/tests/source SYMBOLIC)
