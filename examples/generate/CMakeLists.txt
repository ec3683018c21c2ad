if(NOT TARGET tenon_hub)
  return()
endif()

add_library(tenon_generate_lib STATIC chat.cpp engine.cpp jinja/parse.cpp jinja/render.cpp
  jinja/words.cpp llama.cpp prompts.cpp request.cpp transcript.cpp)
target_link_libraries(tenon_generate_lib PUBLIC tenon_examples_common tenon_hub PRIVATE ICU::uc)
target_compile_options(tenon_generate_lib PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(tenon-generate main.cpp)
target_link_libraries(tenon-generate PRIVATE tenon_generate_lib)
tenon_compile_quickly(tenon-generate)
tenon_install(examples tenon-generate)
