# The CPU kernels, as a static library that the cpu and npusim plugins share.

# oneDNN's own CMake package asks for the OpenCL SDK, which its CPU code does not need.
find_path(TENON_DNNL_INCLUDE_DIR dnnl.h REQUIRED)
find_library(TENON_DNNL_LIBRARY dnnl REQUIRED)
find_path(TENON_RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
find_path(TENON_HWY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenon_cpu_kernels STATIC ${sources})
target_include_directories(tenon_cpu_kernels PUBLIC include PRIVATE src)
target_include_directories(tenon_cpu_kernels SYSTEM
  PRIVATE ${TENON_DNNL_INCLUDE_DIR} ${TENON_RANDOM123_INCLUDE_DIR})
target_link_libraries(tenon_cpu_kernels
  PUBLIC Tenon::hal PRIVATE ${TENON_DNNL_LIBRARY} hwy::hwy hwy::hwy_contrib OpenMP::OpenMP_CXX)
target_compile_options(tenon_cpu_kernels PRIVATE -fno-math-errno)
# A step of `map` fuses a product and a sum only where it says so, and no floating-point trap is on.
file(GLOB map_sources CONFIGURE_DEPENDS src/*map*.cpp)
set_source_files_properties(${map_sources} PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
# Each instruction set costs compile time. Those left are AVX-512, AVX2, NEON and plain C++; the
# kernels keep vectors in arrays, which rules out the ones whose size is not fixed.
set(unused_targets SSE2 SSSE3 SSE4 AVX3_DL AVX3_ZEN4 AVX3_SPR AVX10_2 SVE SVE2 SVE_256 SVE2_128 RVV)
file(READ ${TENON_HWY_INCLUDE_DIR}/hwy/detect_targets.h known_targets)
set(disabled 0)
foreach(target IN LISTS unused_targets)
  if(known_targets MATCHES "#define HWY_${target} ")
    string(APPEND disabled "|HWY_${target}")
  endif()
endforeach()
target_compile_definitions(tenon_cpu_kernels PRIVATE "HWY_DISABLED_TARGETS=(${disabled})")
