find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)

add_library(tenon_hub STATIC json.cpp model_folder.cpp tokenizer.cpp utf8.cpp)
target_include_directories(tenon_hub PUBLIC ..)
target_compile_options(tenon_hub PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(tenon_hub PRIVATE nlohmann_json::nlohmann_json PkgConfig::pcre2)
