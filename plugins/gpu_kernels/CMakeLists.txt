# The host side that GPU plugins share. Each plugin compiles kernels/ in its own way.
add_library(tenon_gpu_planner STATIC EXCLUDE_FROM_ALL
  planner/plan.cpp planner/products.cpp planner/recipes.cpp)
target_include_directories(tenon_gpu_planner PUBLIC include)
target_link_libraries(tenon_gpu_planner PUBLIC Tenon::hal)
