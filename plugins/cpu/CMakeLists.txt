tenon_ship_plugin(cpu SOURCES device.cpp graph.cpp plugin.cpp queue.cpp stream.cpp)
target_link_libraries(tenon_plugin_cpu PRIVATE tenon_cpu_kernels Threads::Threads)
