# What the GPU plugins share: the kernels' text, how they are specialised and launched, and the cache.
add_library(tenon_gpu_kernels STATIC EXCLUDE_FROM_ALL
  src/compiler.cpp src/disk_cache.cpp src/operator.cpp src/plan.cpp src/preparation.cpp
  src/tensor.cpp src/recipes/attention.cpp src/recipes/fold.cpp src/recipes/indexing.cpp
  src/recipes/map.cpp src/recipes/product.cpp src/recipes/rows.cpp src/recipes/scan.cpp
  src/recipes/attention_tiles.cpp src/recipes/ctc.cpp src/recipes/sort.cpp)
target_include_directories(tenon_gpu_kernels PUBLIC include PRIVATE src)
tenon_embed(tenon_gpu_kernels kernel_files kernels)
target_link_libraries(tenon_gpu_kernels PUBLIC Tenon::hal PRIVATE PkgConfig::xxhash)
