tenon_add_test(ops_test
  SOURCES head_test.cpp limits_test.cpp loader_test.cpp wrappers_test.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)

tenon_add_test(math_test
  SOURCES expression_test.cpp math_test.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)

tenon_add_test(random_maps_test LONG
  SOURCES random_maps_test.cpp
  LIBRARIES Tenon::core npusim_control tenon_conform_library)
