# The cuda plugin, against stand-ins for NVIDIA's libraries. Nothing here is installed.
find_package(Boost QUIET COMPONENTS context)
if(NOT TARGET tenon_plugin_cuda)
  return()
elseif(NOT TARGET Boost::context)
  message(STATUS "Boost.Context was not found: leaving out the stand-in for NVIDIA's driver")
  return()
endif()

set(folder ${PROJECT_BINARY_DIR}/tests/stand_in)
file(STRINGS ${TENON_CUDA_INCLUDE_DIR}/cuda.h major REGEX "^#define CUDA_VERSION [0-9]+")
string(REGEX MATCH "[0-9][0-9]" major "${major}")

add_library(cuda_stand_in SHARED stand_in/execution.cpp stand_in/grid.cpp stand_in/machine.cpp
  stand_in/memory.cpp stand_in/modules.cpp stand_in/tensor_cores.cpp)
target_link_libraries(cuda_stand_in PUBLIC tenon_cuda_headers Tenon::hal
  PRIVATE Boost::context Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(cuda_stand_in PRIVATE -O1)

add_library(cublas_stand_in SHARED stand_in/cublas.cpp)
target_link_libraries(cublas_stand_in PRIVATE cuda_stand_in)
set_target_properties(cublas_stand_in PROPERTIES OUTPUT_NAME cublasLt SOVERSION ${major})
# A file that cannot be loaded hides the library, for runs without it.
file(WRITE ${folder}/without_cublas/libcublasLt.so.${major} "")

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS stand_in/cuda_on_host.hpp)
file(READ stand_in/cuda_on_host.hpp prelude)
file(CONFIGURE OUTPUT cuda_on_host.inc CONTENT "R\"text(@prelude@)text\"" @ONLY)
add_library(nvrtc_stand_in SHARED stand_in/nvrtc.cpp)
target_include_directories(nvrtc_stand_in SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(nvrtc_stand_in PRIVATE STAND_IN_COMPILER="${CMAKE_CXX_COMPILER}"
  STAND_IN_DRIVER="$<TARGET_FILE:cuda_stand_in>")
target_link_libraries(nvrtc_stand_in PRIVATE cuda_stand_in)
set_target_properties(nvrtc_stand_in PROPERTIES OUTPUT_NAME nvrtc SOVERSION ${major})
tenon_compile_quickly(nvrtc_stand_in)

set(stand_ins cuda_stand_in cublas_stand_in nvrtc_stand_in)
set_target_properties(${stand_ins} PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET default)

# The plugin opens them by name, and so finds those that the program has loaded.
tenon_add_test(cuda_test SOURCES cublas_test.cpp cuda_test.cpp libraries_test.cpp stand_in_test.cpp
  tensor_cores_test.cpp LIBRARIES ${stand_ins} tenon_conform_library tenon_cuda_driver)
target_link_options(cuda_test PRIVATE LINKER:--no-as-needed)
add_dependencies(cuda_test tenon_plugin_cuda tenon-conform tenon_cli)

set(cache XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/tests/cache)
set_tests_properties(cuda_test PROPERTIES ENVIRONMENT ${cache})

tenon_add_conformance(cuda_stand_in cuda --runtime-only --index 1)
tenon_add_conformance(cuda_stand_in_no_pools cuda --runtime-only --small)
tenon_add_conformance(cuda_stand_in_loss cuda --filter=Loss.* --losing-options=)
tenon_add_conformance(cuda_stand_in_tensor_cores cuda --small
  --filter=Operator.attention_in_16_bits --expect=attention,attention_backward)
set(path LD_LIBRARY_PATH=${folder} ${cache})
set_tests_properties(conform_cuda_stand_in conform_cuda_stand_in_tensor_cores
  PROPERTIES ENVIRONMENT "${path}")
set_tests_properties(conform_cuda_stand_in_no_pools PROPERTIES
  ENVIRONMENT "${path};STAND_IN_POOLS=0")
set_tests_properties(conform_cuda_stand_in_loss PROPERTIES
  ENVIRONMENT "${path};STAND_IN_FAULT_AFTER=10")

# The plugin's real kernels, on the stand-in.
if(TARGET tenon-train AND TARGET tenon-generate)
  set(emulate ${PROJECT_SOURCE_DIR}/tests/gpu/run --emulate --built ${PROJECT_BINARY_DIR})
  add_test(NAME cuda_emulated COMMAND ${emulate} --quick)
  add_test(NAME cuda_emulated_long COMMAND ${emulate})
  set_tests_properties(cuda_emulated PROPERTIES TIMEOUT 1800)
  set_tests_properties(cuda_emulated_long PROPERTIES LABELS long TIMEOUT 7200)
endif()
