# A project of its own, which needs only Tenon's ABI headers:
#
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/tenon/is && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(TenonMinimal LANGUAGES C)

if(NOT TARGET Tenon::hal)
  find_package(Tenon 2.0 REQUIRED)
endif()

tenon_add_plugin(minimal SOURCES minimal.c)
