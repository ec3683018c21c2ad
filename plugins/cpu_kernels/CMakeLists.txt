# The CPU kernels, as a static library that the cpu and npusim plugins share.

# oneDNN's own CMake package asks for the OpenCL SDK, which its CPU code does not need.
find_path(TENON_DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(TENON_DNNL_LIBRARY dnnl REQUIRED)
find_path(TENON_RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenon_cpu_kernels STATIC ${sources})
target_include_directories(tenon_cpu_kernels PUBLIC include PRIVATE src)
target_include_directories(tenon_cpu_kernels SYSTEM
  PRIVATE ${TENON_DNNL_INCLUDE_DIR} ${TENON_RANDOM123_INCLUDE_DIR})
target_link_libraries(tenon_cpu_kernels
  PUBLIC Tenon::hal PRIVATE ${TENON_DNNL_LIBRARY} hwy::hwy OpenMP::OpenMP_CXX)
target_compile_options(tenon_cpu_kernels PRIVATE -fno-math-errno)
