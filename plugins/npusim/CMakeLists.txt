# What a test links to drive the simulator.
add_library(npusim_control INTERFACE)
target_include_directories(npusim_control INTERFACE include)
target_link_libraries(npusim_control INTERFACE Tenon::hal ${CMAKE_DL_LIBS})
