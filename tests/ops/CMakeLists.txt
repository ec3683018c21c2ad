tenon_add_test(ops_test
  SOURCES head_test.cpp limits_test.cpp loader_test.cpp wrappers_test.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)

set(core ${PROJECT_SOURCE_DIR}/core)
tenon_add_fuzzer(bookmark
  SOURCES fuzz/bookmark.cpp ${core}/src/services/loader/bookmark.cpp ${core}/src/support/text.cpp
  LIBRARIES Tenon::hal CORPUS fuzz/corpus/bookmark OPTIONS -max_len=256)
target_include_directories(fuzz_bookmark PRIVATE ${core}/include ${core}/src)

tenon_add_test(math_test LONG
  SOURCES expression_test.cpp math_test.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)

tenon_add_test(random_maps_test LONG
  SOURCES random_maps_test.cpp
  LIBRARIES Tenon::core npusim_control tenon_conform_library)
