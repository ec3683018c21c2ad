# tenon_add_plugin(NAME [DIRECTORY dir] SOURCES ...) makes the target tenon_plugin_NAME: a
# libtenon_NAME.so that sees Tenon's ABI headers and exports only the entry point. By default it
# lands in the folder plugins/ of the build, which TENON_PLUGIN_PATH can then name.
function(tenon_add_plugin name)
  cmake_parse_arguments(arg "" "DIRECTORY" "SOURCES" ${ARGN})
  if(NOT arg_DIRECTORY)
    set(arg_DIRECTORY ${CMAKE_BINARY_DIR}/plugins)
  endif()
  get_property(exports GLOBAL PROPERTY TENON_PLUGIN_EXPORTS)
  add_library(tenon_plugin_${name} MODULE ${arg_SOURCES})
  target_link_libraries(tenon_plugin_${name} PRIVATE Tenon::hal)
  target_link_options(tenon_plugin_${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(tenon_plugin_${name} PROPERTIES
    OUTPUT_NAME tenon_${name} LIBRARY_OUTPUT_DIRECTORY ${arg_DIRECTORY})
endfunction()
