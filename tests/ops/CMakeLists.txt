tenon_add_test(ops_test
  SOURCES head_test.cpp limits_test.cpp loader_test.cpp wrappers_test.cpp
  LIBRARIES Tenon::core npusim_control
  LABELS sanitize)
