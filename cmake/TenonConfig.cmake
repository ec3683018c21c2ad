# find_package(Tenon [COMPONENTS profiler mpi]) gives Tenon::core and Tenon::hal, and
# Tenon::profiler and Tenon::mpi where they are installed. Tenon_PLUGIN_DIR is where plugins go,
# and the function tenon_add_plugin builds one.

foreach(_tenon_part hal core profiler mpi)
  include("${CMAKE_CURRENT_LIST_DIR}/Tenon-${_tenon_part}.cmake" OPTIONAL)
endforeach()
get_filename_component(Tenon_PLUGIN_DIR "${CMAKE_CURRENT_LIST_DIR}/../../tenon/plugins" ABSOLUTE)
include("${CMAKE_CURRENT_LIST_DIR}/TenonPlugin.cmake")
set_property(GLOBAL PROPERTY TENON_PLUGIN_EXPORTS "${CMAKE_CURRENT_LIST_DIR}/../../../share/tenon/plugin.map")

foreach(_tenon_part IN LISTS Tenon_FIND_COMPONENTS)
  if(TARGET Tenon::${_tenon_part})
    set(Tenon_${_tenon_part}_FOUND TRUE)
  elseif(Tenon_FIND_REQUIRED_${_tenon_part})
    set(Tenon_FOUND FALSE)
    set(Tenon_NOT_FOUND_MESSAGE "This installation of Tenon has no component '${_tenon_part}'.")
  endif()
endforeach()
unset(_tenon_part)
