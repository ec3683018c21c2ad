# Variants of the template plugin, each in a folder of its own under tests/odd-plugins.
set(odd_plugins)
foreach(variant SHORT LONG NULL_SLOT OTHER_MAJOR UNRESOLVED NO_DRIVER NO_ENTRY TWIN_A TWIN_B
                ACCELERATOR HALF_PROFILER UNKNOWN_MEMORY)
  string(TOLOWER ${variant} name)
  add_library(odd_plugin_${name} MODULE odd_plugin.c ${PROJECT_SOURCE_DIR}/plugins/minimal/minimal.c)
  target_compile_definitions(odd_plugin_${name} PRIVATE ODD_${variant} ODD_NAME="${name}"
                             tenon_plugin_init=template_init)
  target_link_libraries(odd_plugin_${name} PRIVATE Tenon::hal)
  set_target_properties(odd_plugin_${name} PROPERTIES OUTPUT_NAME ${name} PREFIX ""
    C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/odd-plugins/${name})
  list(APPEND odd_plugins odd_plugin_${name})
endforeach()

foreach(program endings losses)
  add_executable(core_${program} ${program}.cpp)
  target_link_libraries(core_${program} PRIVATE Tenon::core Threads::Threads)
  set_target_properties(core_${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  tenon_compile_quickly(core_${program})
endforeach()

# The checker is not exported, so its test builds its own.
tenon_add_test(core_test
  SOURCES plugin_test.cpp tensor_test.cpp stream_test.cpp dispatch_test.cpp checker_test.cpp
          strided_test.cpp bad_data_test.cpp locking_test.cpp framework_test.cpp
          named_tensors_test.cpp routes_test.cpp adoption_test.cpp
          ${PROJECT_SOURCE_DIR}/core/src/driver/checker.cpp
          ${PROJECT_SOURCE_DIR}/core/src/support/text.cpp
  LIBRARIES Tenon::core Tenon::hal npusim_control
  LABELS sanitize)
target_include_directories(core_test PRIVATE ${PROJECT_SOURCE_DIR}/core/src)
add_dependencies(core_test ${odd_plugins} core_endings core_losses tenon_cli tenon_plugin_cpu
                 tenon_plugin_minimal tenon_plugin_broken)

tenon_add_test(prepared_test SOURCES prepared_test.cpp host_memory_test.cpp counted_new.cpp
  LIBRARIES Tenon::core)
add_dependencies(prepared_test tenon_plugin_cpu tenon_plugin_npusim)

add_test(NAME floors COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/floors.py ${CMAKE_NM} ${PROJECT_SOURCE_DIR}/core/src
          $<TARGET_OBJECTS:tenon_core>)
