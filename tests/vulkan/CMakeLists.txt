# The vulkan plugin on Mesa's lavapipe, under the validation layers with synchronisation checks.
find_library(TENON_VULKAN_LOADER libvulkan.so.1)
find_file(TENON_LAVAPIPE NAMES lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json lvp_icd.json
  PATHS /usr/share/vulkan/icd.d)
if(NOT TARGET tenon_plugin_vulkan OR NOT TENON_VULKAN_LOADER OR NOT TENON_LAVAPIPE)
  message(STATUS "The vulkan plugin or lavapipe was not found: leaving out Vulkan's tests")
  return()
endif()

set(spy_dir ${PROJECT_BINARY_DIR}/tests/vulkan_spy)
add_library(vulkan_spy SHARED spy.cpp)
target_link_libraries(vulkan_spy PUBLIC tenon_vulkan_api PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(vulkan_spy PRIVATE TENON_VULKAN_LOADER="${TENON_VULKAN_LOADER}")
set_target_properties(vulkan_spy PROPERTIES
  OUTPUT_NAME vulkan SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${spy_dir})
tenon_compile_quickly(vulkan_spy)

function(on_lavapipe test)
  set_tests_properties(${test} PROPERTIES FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)")
  set_property(TEST ${test} PROPERTY ENVIRONMENT ${ARGN} VK_ICD_FILENAMES=${TENON_LAVAPIPE}
    VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
    VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
endfunction()

tenon_add_test(vulkan_test SOURCES vulkan_test.cpp
  LIBRARIES Tenon::core tenon_rings npusim_control vulkan_spy)
add_dependencies(vulkan_test tenon_plugin_vulkan tenon_plugin_cpu tenon_cli)
on_lavapipe(vulkan_test VULKAN_SPY=card)

# conform(NAME [DISGUISE spy's] [ENVIRONMENT ...] [LONG] FLAGS ...)
function(conform name)
  cmake_parse_arguments(arg "LONG" "DISGUISE" "ENVIRONMENT;FLAGS" ${ARGN})
  tenon_add_conformance(vulkan_${name} vulkan ${arg_FLAGS})
  if(arg_DISGUISE)
    list(APPEND arg_ENVIRONMENT VULKAN_SPY=${arg_DISGUISE} LD_LIBRARY_PATH=${spy_dir})
  endif()
  on_lavapipe(conform_vulkan_${name} ${arg_ENVIRONMENT})
  if(arg_LONG)
    set_tests_properties(conform_vulkan_${name} PROPERTIES LABELS long TIMEOUT 14400)
  endif()
endfunction()

file(STRINGS ../gpu/kernels.txt kernels REGEX "^[a-z]")
file(STRINGS ../gpu/quick_checks.txt quick_checks REGEX "^[A-Za-z*]")
list(TRANSFORM kernels APPEND -f64 OUTPUT_VARIABLE kernels_without_f64)
list(JOIN kernels , kernels)
list(JOIN kernels_without_f64 , kernels_without_f64)
list(JOIN quick_checks : quick_checks)
set(small --small --one-form)
set(teams --filter=Operator.fold_overlapping_windows:Operator.layer_norm_of_constant_rows:Operator.matmul_does_not_round_activations)
set(narrow_subgroups ENVIRONMENT LP_NATIVE_VECTOR_WIDTH=128)

conform(runtime FLAGS --runtime-only)
conform(card DISGUISE card FLAGS --runtime-only)
conform(quick FLAGS ${small} --expect ${kernels} --filter=${quick_checks})
conform(masked DISGUISE masked FLAGS ${small} --expect ${kernels_without_f64} ${teams})
conform(narrow DISGUISE narrow FLAGS ${small} ${teams})
conform(subgroups ${narrow_subgroups} FLAGS ${small} --expect ${kernels} ${teams})
conform(long LONG FLAGS --one-form --expect ${kernels} --timeout 3600)
conform(masked_long LONG DISGUISE masked FLAGS ${small} --expect ${kernels_without_f64})
conform(narrow_long LONG DISGUISE narrow FLAGS ${small})
conform(subgroups_long LONG ${narrow_subgroups} FLAGS ${small} --expect ${kernels})

# That the layers are there, and would speak.
conform(without_barriers DISGUISE no_barriers FLAGS --filter=Streams.commands_run_in_order)
set_tests_properties(conform_vulkan_without_barriers PROPERTIES
  FAIL_REGULAR_EXPRESSION "" PASS_REGULAR_EXPRESSION SYNC-HAZARD)

if(TARGET tenon-train)
  add_test(NAME examples_on_vulkan COMMAND ${PROJECT_SOURCE_DIR}/tests/gpu/run
    --device vulkan:0 --built ${PROJECT_BINARY_DIR} --quick)
  set_tests_properties(examples_on_vulkan PROPERTIES LABELS long TIMEOUT 3600)
  on_lavapipe(examples_on_vulkan)
endif()
