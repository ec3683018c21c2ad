add_executable(tenon-hello hello.cpp)
target_link_libraries(tenon-hello PRIVATE Tenon::core)
tenon_compile_quickly(tenon-hello)
