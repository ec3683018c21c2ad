# Only NVIDIA's headers are needed: the driver, NVRTC and cuBLASLt are opened at run time.
find_path(TENON_CUDA_INCLUDE_DIR nvrtc.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES include DOC "The folder that holds cuda.h, nvrtc.h and cublasLt.h")
foreach(header cuda.h nvrtc.h cublasLt.h)
  if(NOT EXISTS ${TENON_CUDA_INCLUDE_DIR}/${header})
    message(STATUS "NVIDIA's ${header} was not found: leaving out the cuda plugin")
    return()
  endif()
endforeach()
file(STRINGS ${TENON_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION [0-9]+")
string(REGEX MATCH "[0-9]+" version "${version}")
if(version LESS 12000)
  message(STATUS "NVIDIA's headers are older than 12.0: leaving out the cuda plugin")
  return()
endif()

add_library(tenon_cuda_headers INTERFACE)
target_include_directories(tenon_cuda_headers SYSTEM INTERFACE ${TENON_CUDA_INCLUDE_DIR})
if(EXISTS ${TENON_CUDA_INCLUDE_DIR}/cccl)
  target_include_directories(tenon_cuda_headers SYSTEM INTERFACE ${TENON_CUDA_INCLUDE_DIR}/cccl)
endif()

# The benchmarks' peers and the tests call NVIDIA's libraries through this too.
add_library(tenon_cuda_driver STATIC src/driver.cpp src/libraries.cpp src/nvrtc.cpp)
target_include_directories(tenon_cuda_driver INTERFACE src)
target_link_libraries(tenon_cuda_driver PUBLIC tenon_cuda_headers tenon_gpu_kernels ${CMAKE_DL_LIBS})

tenon_ship_plugin(cuda SOURCES src/blas.cpp src/commands.cpp src/device.cpp src/interop.cpp
  src/modules.cpp src/plugin.cpp src/profiler.cpp)
target_link_libraries(tenon_plugin_cuda PRIVATE tenon_cuda_driver Threads::Threads)
