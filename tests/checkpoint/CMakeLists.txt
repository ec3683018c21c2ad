find_package(Boost REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED)

# The core exports none of its parsers, so the fuzzers' corpus is replayed through a copy of them.
set(parsers format.cpp json.cpp npy.cpp npz.cpp safetensors.cpp shard_index.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/core/src/services/checkpoint/)

tenon_add_test(checkpoint_test LONG
  SOURCES bad_files_test.cpp durability_test.cpp file_calls.cpp keeping_test.cpp limits_test.cpp
          network_test.cpp saving_test.cpp tool_test.cpp training_test.cpp ${parsers}
  LIBRARIES Tenon::core Tenon::hal npusim_control nlohmann_json::nlohmann_json PkgConfig::xxhash
            PkgConfig::zip Boost::headers Threads::Threads ${CMAKE_DL_LIBS}
  LABELS sanitize)
target_include_directories(checkpoint_test PRIVATE ${PROJECT_SOURCE_DIR}/core/src)
# So that the core and the plugins get file_calls.cpp's functions in place of the C library's.
set_target_properties(checkpoint_test PROPERTIES ENABLE_EXPORTS ON)

foreach(parser safetensors npy npz index)
  tenon_add_fuzzer(${parser} SOURCES fuzz/main.cpp ${parsers}
    LIBRARIES Tenon::hal Boost::headers nlohmann_json::nlohmann_json PkgConfig::xxhash PkgConfig::zip
    CORPUS fuzz/corpus/${parser}
    OPTIONS -max_len=4096 -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/words.dict)
  target_include_directories(fuzz_${parser} PRIVATE ../../core/include ../../core/src)
  set_property(TARGET fuzz_${parser} APPEND PROPERTY COMPILE_DEFINITIONS TARGET=${parser})
endforeach()
