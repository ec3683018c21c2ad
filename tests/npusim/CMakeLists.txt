file(GLOB sources CONFIGURE_DEPENDS *.cpp)
tenon_add_test(npusim_test LONG SOURCES ${sources} LIBRARIES Tenon::core tenon_rings npusim_control
  LABELS sanitize)
add_dependencies(npusim_test tenon_plugin_cpu)
