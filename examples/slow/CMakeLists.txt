add_executable(tenon-slow main.cpp mistakes.cpp waste.cpp)
target_link_libraries(tenon-slow PRIVATE tenon_examples_common)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(mistakes.cpp waste.cpp PROPERTIES COMPILE_OPTIONS -O1)
