# What the GPU plugins share: the kernels' text, how they are specialised and launched, and the cache.
file(GLOB files CONFIGURE_DEPENDS kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(APPEND kernel_files "{\"${name}\", R\"source(${text})source\"},\n")
endforeach()
configure_file(src/kernel_files.hpp.in kernel_files.hpp @ONLY)

add_library(tenon_gpu_kernels STATIC EXCLUDE_FROM_ALL
  src/compiler.cpp src/disk_cache.cpp src/operator.cpp src/plan.cpp src/preparation.cpp
  src/tensor.cpp src/recipes/attention.cpp src/recipes/fold.cpp src/recipes/indexing.cpp
  src/recipes/map.cpp src/recipes/product.cpp src/recipes/rows.cpp src/recipes/scan.cpp
  src/recipes/ctc.cpp src/recipes/sort.cpp)
target_include_directories(tenon_gpu_kernels PUBLIC include PRIVATE src)
target_include_directories(tenon_gpu_kernels SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tenon_gpu_kernels PUBLIC Tenon::hal PRIVATE PkgConfig::xxhash)
