# What is particular to the cpu plugin. tenon-conform checks its contract and its kernels' values.

tenon_add_test(cpu_test SOURCES cpu_test.cpp LIBRARIES Tenon::core LABELS sanitize)
add_dependencies(cpu_test tenon_plugin_cpu)

tenon_add_test(cpu_map_test SOURCES map_test.cpp LIBRARIES Tenon::core Tenon::hal LABELS sanitize)
add_dependencies(cpu_map_test tenon_plugin_cpu)

tenon_add_test(products_test SOURCES products_test.cpp LIBRARIES Tenon::core LABELS sanitize)
add_dependencies(products_test tenon_plugin_cpu)

tenon_add_test(general_test SOURCES general_test.cpp LIBRARIES Tenon::core LABELS sanitize LONG)
add_dependencies(general_test tenon_plugin_cpu)

tenon_add_test(shortage_test SOURCES shortage_test.cpp LIBRARIES Tenon::core ${CMAKE_DL_LIBS})
set_target_properties(shortage_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(shortage_test tenon_plugin_cpu tenon_plugin_npusim)

tenon_add_test(release_test SOURCES release_test.cpp LIBRARIES Tenon::hal ${CMAKE_DL_LIBS})
set(plugins)
foreach(plugin cpu npusim opencl)
  if(TARGET tenon_plugin_${plugin})
    add_dependencies(release_test tenon_plugin_${plugin})
    list(APPEND plugins "\"${plugin}\"")
  endif()
endforeach()
list(JOIN plugins "," plugins)
target_compile_definitions(release_test PRIVATE TENON_PLUGINS=${plugins})

# The kernels' values again, as older processors and larger machines compute them.
find_package(hwy REQUIRED)
add_library(tenon_cpu_narrower MODULE narrower.cpp)
target_link_libraries(tenon_cpu_narrower PRIVATE hwy::hwy)
set_target_properties(tenon_cpu_narrower PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

function(tenon_check_cpu_kernels name)
  add_test(NAME conform_cpu_${name} COMMAND ${CMAKE_COMMAND} -E env ${ARGN}
    $<TARGET_FILE:tenon-conform> $<TARGET_FILE:tenon_plugin_cpu> --filter=Operator.*)
endfunction()

tenon_check_cpu_kernels(narrower LD_PRELOAD=$<TARGET_FILE:tenon_cpu_narrower> OMP_NUM_THREADS=1)
tenon_check_cpu_kernels(six_threads OMP_NUM_THREADS=6)
add_test(NAME cpu_map_narrower COMMAND ${CMAKE_COMMAND} -E env
  LD_PRELOAD=$<TARGET_FILE:tenon_cpu_narrower> OMP_NUM_THREADS=5 $<TARGET_FILE:cpu_map_test>)
