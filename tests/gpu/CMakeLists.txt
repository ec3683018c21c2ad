# What the GPU plugins share, with no device. `run` in this folder checks a real one.
tenon_add_test(gpu_plans_test SOURCES cache_test.cpp plans_test.cpp
  LIBRARIES tenon_gpu_kernels Threads::Threads)

if(TARGET tenon_cuda_driver)
  tenon_add_test(gpu_compilers_test LONG SOURCES compilers_test.cpp LIBRARIES tenon_cuda_driver)
  target_compile_definitions(gpu_compilers_test PRIVATE TENON_HAS_CUDA)
else()
  tenon_add_test(gpu_compilers_test SOURCES compilers_test.cpp LIBRARIES tenon_gpu_kernels)
endif()
