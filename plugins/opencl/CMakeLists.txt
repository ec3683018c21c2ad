find_package(OpenCL QUIET)
find_package(CLBlast QUIET)
if(NOT OpenCL_FOUND OR NOT CLBlast_FOUND)
  message(STATUS "OpenCL or CLBlast was not found: leaving out the opencl plugin")
  return()
endif()

# What the plugin, and the tests and examples that call OpenCL themselves, link.
add_library(tenon_opencl_api INTERFACE)
target_link_libraries(tenon_opencl_api INTERFACE OpenCL::OpenCL)
target_compile_definitions(tenon_opencl_api INTERFACE CL_TARGET_OPENCL_VERSION=120)

tenon_ship_plugin(opencl SOURCES
  driver.cpp interop.cpp kernels.cpp memory.cpp plugin.cpp profiler.cpp programs.cpp storage.cpp)
target_link_libraries(tenon_plugin_opencl PRIVATE
  tenon_gpu_kernels tenon_opencl_api clblast Threads::Threads)
