if(NOT TARGET tenon-generate)
  return()
endif()
find_package(nlohmann_json REQUIRED)
tenon_add_test(generate_test LONG
  SOURCES batching_test.cpp folder_test.cpp json_test.cpp limits_test.cpp program_test.cpp
          prompts_test.cpp reference_test.cpp text_test.cpp
  LIBRARIES tenon_generate_lib npusim_control nlohmann_json::nlohmann_json)
add_dependencies(generate_test tenon-generate)

set(examples ${PROJECT_SOURCE_DIR}/examples)
set(prompts_sources common/text.cpp hub/json.cpp generate/prompts.cpp)
set(tokenizer_sources common/text.cpp hub/json.cpp hub/added_tokens.cpp hub/splitter.cpp
    hub/tokenizer.cpp)
set(chat_template_sources common/text.cpp generate/jinja/parse.cpp generate/jinja/render.cpp
    generate/jinja/words.cpp)
foreach(parser prompts tokenizer chat_template)
  list(TRANSFORM ${parser}_sources PREPEND ${examples}/)
  tenon_add_fuzzer(${parser} SOURCES fuzz/${parser}.cpp ${${parser}_sources}
    LIBRARIES ICU::uc PkgConfig::oniguruma nlohmann_json::nlohmann_json
    CORPUS fuzz/corpus/${parser} OPTIONS -max_len=2048)
  target_include_directories(fuzz_${parser} PRIVATE ${examples} ../../core/include)
endforeach()
