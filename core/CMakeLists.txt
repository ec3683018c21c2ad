find_package(Boost 1.74 REQUIRED CONFIG)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
tenon_add_library(core tenon ${sources})
target_compile_features(tenon_core PUBLIC cxx_std_20)
target_include_directories(tenon_core PRIVATE src)
target_compile_definitions(tenon_core PRIVATE BOOST_DLL_USE_STD_FS)
set_property(SOURCE src/support/version.cpp
  PROPERTY COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
# Calls inside the library go straight to their target.
target_compile_options(tenon_core PRIVATE -fno-semantic-interposition $<$<CONFIG:Release>:-O2>)
target_link_options(tenon_core PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
# Numbers that the host computes for a call are the same on every processor.
target_compile_options(tenon_core PRIVATE -ffp-contract=off)
# See src/support/host_memory.cpp.
target_link_options(tenon_core PRIVATE LINKER:--wrap=_Znwm)
target_link_libraries(tenon_core PRIVATE
  tenon_lowering tenon_rings Boost::headers spdlog::spdlog nlohmann_json::nlohmann_json PkgConfig::xxhash
  PkgConfig::zip Threads::Threads ${CMAKE_DL_LIBS})
tenon_install_library(core core "${PROJECT_DESCRIPTION}")

tenon_add_subdirectories(.)
