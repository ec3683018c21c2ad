file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
tenon_ship_plugin(npusim SOURCES ${sources})
target_include_directories(tenon_plugin_npusim PRIVATE include)
target_link_libraries(tenon_plugin_npusim PRIVATE tenon_cpu_kernels Threads::Threads)
tenon_compile_quickly(tenon_plugin_npusim)

# What a test links to drive the simulator.
add_library(npusim_control INTERFACE)
target_include_directories(npusim_control INTERFACE include)
target_link_libraries(npusim_control INTERFACE Tenon::hal ${CMAKE_DL_LIBS})
add_dependencies(npusim_control tenon_plugin_npusim)
