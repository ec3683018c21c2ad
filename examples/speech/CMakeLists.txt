find_package(PkgConfig REQUIRED)
pkg_check_modules(audio QUIET IMPORTED_TARGET GLOBAL
                  libavcodec libavformat libavutil>=57.28 libswresample kissfft-float)
if(NOT audio_FOUND OR NOT TARGET tenon_hub)
  message(STATUS "Leaving out tenon-speech: it needs FFmpeg 5.1, KissFFT and Oniguruma")
  return()
endif()

add_library(tenon_speech STATIC alphabet.cpp audio.cpp audio_file.cpp audio_reader.cpp
            collator.cpp finetune.cpp identity.cpp log_mel.cpp manifest.cpp
            model.cpp output_folder.cpp training_set.cpp transcribe.cpp wav2vec2.cpp whisper.cpp
            whisper_generation.cpp word_errors.cpp)
target_link_libraries(tenon_speech PUBLIC tenon_examples_common tenon_hub PRIVATE PkgConfig::audio ICU::uc)
tenon_compile_quickly(tenon_speech)
# These touch every sample.
set_source_files_properties(audio.cpp audio_file.cpp audio_reader.cpp log_mel.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)

add_executable(tenon-speech main.cpp)
target_link_libraries(tenon-speech PRIVATE tenon_speech)
tenon_compile_quickly(tenon-speech)
tenon_install(examples tenon-speech)
