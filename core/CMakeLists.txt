find_package(Boost 1.74 REQUIRED CONFIG)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tenon_core SHARED ${sources})
add_library(Tenon::core ALIAS tenon_core)
set_target_properties(tenon_core PROPERTIES OUTPUT_NAME tenon SOVERSION 1 LINKER_LANGUAGE CXX)
target_compile_features(tenon_core PUBLIC cxx_std_20)
target_include_directories(tenon_core
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE src)
target_compile_definitions(tenon_core PRIVATE BOOST_DLL_USE_STD_FS TENON_VERSION="${PROJECT_VERSION}")
# Calls inside the library go straight to their target.
target_compile_options(tenon_core PRIVATE -fno-semantic-interposition $<$<CONFIG:Release>:-O2>)
target_link_options(tenon_core PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
target_link_libraries(tenon_core PRIVATE
  Tenon::hal Boost::headers spdlog::spdlog nlohmann_json::nlohmann_json PkgConfig::xxhash
  Threads::Threads ${CMAKE_DL_LIBS})

tenon_add_subdirectories(.)
