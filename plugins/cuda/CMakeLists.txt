# Only nvcc and the headers are needed: the driver and cuBLAS are opened at run time.
find_program(TENON_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin
  DOC "The CUDA compiler, of version 12 or later")
if(TENON_NVCC)
  file(REAL_PATH ${TENON_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH nvcc_folder)
  find_path(TENON_CUDA_INCLUDE_DIR cublas_v2.h HINTS ${nvcc_folder}/../include
    DOC "The folder that holds cuda.h and cublas_v2.h")
endif()
if(NOT TENON_NVCC OR NOT TENON_CUDA_INCLUDE_DIR)
  message(STATUS "The CUDA toolkit was not found: leaving out the cuda plugin")
  return()
endif()
file(STRINGS ${TENON_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION [0-9]+")
string(REGEX MATCH "[0-9]+" version "${version}")
if(version LESS 12000)
  message(STATUS "The CUDA toolkit is older than 12.0: leaving out the cuda plugin")
  return()
endif()

add_library(tenon_cuda_headers INTERFACE)
target_include_directories(tenon_cuda_headers SYSTEM INTERFACE ${TENON_CUDA_INCLUDE_DIR})
if(EXISTS ${TENON_CUDA_INCLUDE_DIR}/cccl)
  target_include_directories(tenon_cuda_headers SYSTEM INTERFACE ${TENON_CUDA_INCLUDE_DIR}/cccl)
endif()

# The sanitizers see only the host's side, so their builds skip the machine code.
set(codes sm_80,sm_90,compute_80)
if(TENON_SANITIZE)
  set(codes compute_80)
endif()
set(kernels ${PROJECT_SOURCE_DIR}/plugins/gpu_kernels/kernels)
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${kernels}/*)
# Left uncompressed, so that the stand-in driver can read the kernels' declarations.
add_custom_command(OUTPUT ${fatbin}
  COMMAND ${TENON_NVCC} --fatbin --no-compress -arch=compute_80 -code=${codes}
    $<$<BOOL:${TENON_WERROR}>:-Werror=all-warnings> ${kernels}/all.cu -o ${fatbin}
  DEPENDS ${kernel_sources} COMMENT "Compiling the GPU kernels with nvcc" VERBATIM COMMAND_EXPAND_LISTS)
set_source_files_properties(src/fatbin.c PROPERTIES
  OBJECT_DEPENDS ${fatbin} COMPILE_DEFINITIONS TENON_FATBIN="${fatbin}")

# The benchmarks' peers call the driver through this too.
add_library(tenon_cuda_driver STATIC src/driver.cpp)
target_include_directories(tenon_cuda_driver INTERFACE src)
target_link_libraries(tenon_cuda_driver PUBLIC tenon_cuda_headers Tenon::hal ${CMAKE_DL_LIBS})

tenon_add_plugin(cuda SOURCES src/blas.cpp src/commands.cpp src/device.cpp src/fatbin.c
  src/interop.cpp src/plugin.cpp src/profiler.cpp)
target_link_libraries(tenon_plugin_cuda PRIVATE tenon_cuda_driver tenon_gpu_planner Threads::Threads)
