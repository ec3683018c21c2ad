# The conformance tool checks each lowering's results. These tests check what its cases are too
# small to show.
tenon_add_test(lowering_test
  SOURCES chunks_test.cpp recipe_test.cpp
  LIBRARIES Tenon::core tenon_lowering npusim_control)
