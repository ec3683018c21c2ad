# A program and a plugin that know Tenon only as an installed package.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES C CXX)
find_package(Tenon REQUIRED)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE Tenon::core)

add_library(minimal MODULE minimal.c)
target_link_libraries(minimal PRIVATE Tenon::hal)
set_target_properties(minimal PROPERTIES C_VISIBILITY_PRESET hidden)
