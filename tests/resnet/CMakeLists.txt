if(NOT TARGET tenon-resnet OR NOT TARGET tenon_hub)
  return()
endif()

tenon_add_test(resnet_test LONG SOURCES resnet_test.cpp LIBRARIES Tenon::core tenon_hub)
add_dependencies(resnet_test tenon-resnet tenon_plugin_cpu tenon_plugin_npusim)
