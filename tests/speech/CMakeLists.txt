if(NOT TARGET tenon_speech)
  return()
endif()

# libsndfile writes the tests' audio, so that the writer and the reader are not the same code.
find_package(PkgConfig REQUIRED)
pkg_check_modules(sndfile QUIET IMPORTED_TARGET sndfile>=1.1)
if(NOT sndfile_FOUND)
  message(STATUS "Leaving out the speech tests: they need libsndfile")
  return()
endif()
find_package(nlohmann_json REQUIRED)

tenon_add_test(speech_test LONG
  SOURCES audio_test.cpp finetune_test.cpp folder_test.cpp input_test.cpp model_test.cpp
          program_test.cpp ../checkpoint/file_calls.cpp
  LIBRARIES tenon_speech PkgConfig::sndfile nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(speech_test tenon-speech tenon_cli tenon_plugin_cpu tenon_plugin_npusim
                 tenon_plugin_minimal)

set(speech ${PROJECT_SOURCE_DIR}/examples/speech)
tenon_add_fuzzer(audio
  SOURCES fuzz/audio.cpp ${speech}/audio.cpp ${speech}/audio_reader.cpp ${speech}/audio_file.cpp
  LIBRARIES tenon_examples_common PkgConfig::audio
  CORPUS fuzz/corpus/audio OPTIONS -max_len=4096 -malloc_limit_mb=600)
tenon_add_fuzzer(manifest
  SOURCES fuzz/manifest.cpp ${speech}/manifest.cpp ${speech}/word_errors.cpp
  LIBRARIES tenon_hub tenon_examples_common ICU::uc
  CORPUS fuzz/corpus/manifest OPTIONS -max_len=1024)
tenon_add_fuzzer(alphabet
  SOURCES fuzz/alphabet.cpp ${speech}/alphabet.cpp
  LIBRARIES tenon_hub tenon_examples_common ICU::uc
  CORPUS fuzz/corpus/alphabet OPTIONS -max_len=1024)
