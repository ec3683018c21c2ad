# A project that has Tenon only as a package, or from the git URL in TENON_URL.
# Its sources are copies of Tenon's examples.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES CXX)

if(TENON_URL)
  include(FetchContent)
  FetchContent_Declare(Tenon GIT_REPOSITORY ${TENON_URL} GIT_TAG ${TENON_TAG})
  FetchContent_MakeAvailable(Tenon)
else()
  # As a project that was written for the first release asks.
  find_package(Tenon 1.0 REQUIRED COMPONENTS profiler)
endif()
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(PkgConfig REQUIRED)
pkg_check_modules(digests REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB sources common/*.cpp train/*.cpp)
add_executable(train ${sources})
target_include_directories(train PRIVATE .)
target_link_libraries(train PRIVATE
  Tenon::core CLI11::CLI11 nlohmann_json::nlohmann_json ICU::uc PkgConfig::digests)
if(TARGET Tenon::mpi)
  target_link_libraries(train PRIVATE Tenon::mpi)
  target_compile_definitions(train PRIVATE TENON_HAS_MPI)
endif()

add_executable(region region.cpp)
target_link_libraries(region PRIVATE Tenon::profiler)
