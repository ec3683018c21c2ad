if(NOT TARGET tenon-generate)
  return()
endif()
tenon_add_test(generate_test LONG
  SOURCES batching_test.cpp json_test.cpp program_test.cpp reference_test.cpp text_test.cpp
  LIBRARIES tenon_generate_lib npusim_control)
add_dependencies(generate_test tenon-generate)
