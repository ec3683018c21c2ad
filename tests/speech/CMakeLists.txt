if(NOT TARGET tenon_speech)
  return()
endif()

tenon_add_test(speech_test LONG
  SOURCES finetune_test.cpp input_test.cpp model_test.cpp program_test.cpp
  LIBRARIES tenon_speech PkgConfig::audio)
add_dependencies(speech_test tenon-speech tenon_cli tenon_plugin_cpu tenon_plugin_npusim
                 tenon_plugin_minimal)
