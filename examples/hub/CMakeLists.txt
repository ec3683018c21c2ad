find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(oniguruma QUIET IMPORTED_TARGET GLOBAL oniguruma)
if(NOT oniguruma_FOUND)
  message(STATUS "Leaving out tenon-generate: it needs Oniguruma")
  return()
endif()

add_library(tenon_hub STATIC
  added_tokens.cpp generation_config.cpp json.cpp model_folder.cpp splitter.cpp tokenizer.cpp)
target_include_directories(tenon_hub PUBLIC ..)
target_compile_options(tenon_hub PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tenon_hub PRIVATE
  tenon_examples_common nlohmann_json::nlohmann_json PkgConfig::oniguruma)
