add_executable(tenon-resnet resnet.cpp)
target_link_libraries(tenon-resnet PRIVATE Tenon::core)
tenon_compile_quickly(tenon-resnet)
