add_executable(tenon-relay relay.cpp)
target_link_libraries(tenon-relay PRIVATE Tenon::core)
tenon_compile_quickly(tenon-relay)

if(TARGET tenon_opencl_api)
  add_executable(tenon-adopt-opencl adopt_opencl.cpp)
  target_link_libraries(tenon-adopt-opencl PRIVATE Tenon::core tenon_opencl_api)
  tenon_compile_quickly(tenon-adopt-opencl)
endif()
