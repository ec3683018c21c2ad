# tenon-conform, and the tests that run it on the shipped plugins and on broken ones.

# The loops over elements are optimised; the checks themselves need not be.
add_library(tenon_conform_library STATIC
  reference/arithmetic.cpp reference/attention.cpp reference/data.cpp reference/layers.cpp
  reference/map.cpp reference/map_programs.cpp reference/number.cpp reference/reference.cpp
  reference/training.cpp tool/array.cpp tool/coverage.cpp tool/device.cpp tool/forms.cpp
  tool/inputs.cpp tool/launch.cpp tool/layout.cpp tool/lowered.cpp)
target_compile_options(tenon_conform_library PRIVATE -O2)
target_include_directories(tenon_conform_library PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(tenon_conform_library SYSTEM PRIVATE ${TENON_RANDOM123_INCLUDE_DIR})
target_link_libraries(tenon_conform_library PUBLIC tenon_lowering ${CMAKE_DL_LIBS})

add_executable(tenon-conform
  tool/main.cpp tool/supervisor.cpp
  runtime/devices.cpp runtime/memory.cpp runtime/ordering.cpp runtime/commands.cpp
  runtime/batching.cpp runtime/services.cpp operators/fixture.cpp operators/data.cpp operators/arithmetic.cpp
  operators/layers.cpp operators/attention.cpp operators/training.cpp operators/map.cpp
  operators/fold_and_scan.cpp operators/indexing.cpp operators/sort.cpp operators/convolution.cpp)
target_link_libraries(tenon-conform PRIVATE
  tenon_conform_library GTest::gtest Threads::Threads)
set_property(SOURCE tool/main.cpp PROPERTY COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
tenon_compile_quickly(tenon-conform)
tenon_install(conform tenon-conform)
if(NOT TENON_BUILD_TESTS)
  return()
endif()

# tenon_add_conformance(NAME PLUGIN [FLAG...]) registers a run on that plugin, if it is built.
function(tenon_add_conformance name plugin)
  if(TARGET tenon_plugin_${plugin})
    add_test(NAME conform_${name}
      COMMAND tenon-conform $<TARGET_FILE:tenon_plugin_${plugin}> ${ARGN})
    set_tests_properties(conform_${name} PROPERTIES TIMEOUT 1800)
  endif()
endfunction()

# A fallback must not pass for a kernel, so each run names the kernels that the plugin should have.
set(cpu_kernels general attention-f64 attention_backward-f64 convolution-f64
  convolution_backward_input-f64 convolution_backward_weight-f64)
list(JOIN cpu_kernels , cpu_kernels)
file(STRINGS ${PROJECT_SOURCE_DIR}/tests/gpu/kernels.txt gpu_kernels REGEX "^[a-z]")
file(STRINGS ${PROJECT_SOURCE_DIR}/tests/gpu/quick_checks.txt quick_checks REGEX "^[A-Za-z*]")
# PoCL takes most of a minute to compile the variants of each of these, so the long form has them.
list(FILTER quick_checks EXCLUDE REGEX "^Operator\\.(scan|sort|softmax|layer_norm_backward)")
list(JOIN gpu_kernels , gpu_kernels)
list(JOIN quick_checks : quick_checks)

tenon_add_conformance(cpu cpu --expect ${cpu_kernels})
tenon_add_conformance(minimal minimal)
tenon_add_conformance(opencl_runtime opencl --runtime-only)
tenon_add_conformance(opencl opencl --expect ${gpu_kernels} --small --one-form --filter=${quick_checks})
# PoCL takes seconds to compile a variant, so all sizes and forms would take many hours.
tenon_add_conformance(opencl_long opencl --expect ${gpu_kernels} --small --one-form --timeout 3600)
if(TARGET tenon_plugin_opencl)
  set_tests_properties(conform_opencl_long PROPERTIES LABELS long TIMEOUT 14400)
endif()
tenon_add_conformance(lowerings cpu --lowerings --expect all --small --filter=Operator.*)
tenon_add_conformance(lowerings_long cpu --lowerings --expect all --filter=Operator.*)
if(TARGET tenon_plugin_cpu)
  set_tests_properties(conform_lowerings_long PROPERTIES LABELS long)
endif()
# The simulator has the kernels of `cpu`, which is checked at large sizes.
tenon_add_conformance(npusim_1 npusim --small --options generation=1,divisible=0
  --expect copy,map,take,matmul@1 --losing-options lose_call=50)
tenon_add_conformance(npusim_2 npusim --small --expect ${cpu_kernels}
  --options clock_offset=3600,clock_drift=200,specialise=1 --losing-options lose_call=55)
tenon_add_conformance(npusim_general npusim --small --one-form --expect general-f64
  --options operators=general,f64=0 --filter=Operator.*:KernelsTable.*)
tenon_add_conformance(npusim_runtime npusim --runtime-only --index 1
  --options memory=5GiB,late_records=1,seed=7)
tenon_add_conformance(npusim_batches npusim --small --runtime-only --options batch=16)

if(TARGET tenon_plugin_npusim)
  add_library(tenon_broken OBJECT broken/broken.cpp)
  target_link_libraries(tenon_broken PUBLIC Tenon::hal ${CMAKE_DL_LIBS})
  tenon_compile_quickly(tenon_broken)
  tenon_add_plugin(broken DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins)
  target_link_libraries(tenon_plugin_broken PRIVATE tenon_broken)
  add_library(tenon_leaky MODULE)
  target_link_libraries(tenon_leaky PRIVATE tenon_broken)
  set_target_properties(tenon_leaky PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins)

  tenon_add_test(conformance_test SOURCES conformance_test.cpp recipes_test.cpp
    LIBRARIES tenon_conform_library)
  add_dependencies(conformance_test
    tenon-conform tenon_plugin_broken tenon_leaky tenon_plugin_npusim tenon_plugin_minimal)
endif()
