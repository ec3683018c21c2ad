# tenon-conform, and the tests that run it on the shipped plugins and on broken ones.

# The loops over elements are optimised; the checks themselves need not be.
add_library(tenon_conform_arithmetic OBJECT
  reference/arithmetic.cpp reference/data.cpp reference/layers.cpp reference/reference.cpp
  reference/training.cpp tool/array.cpp tool/inputs.cpp tool/launch.cpp)
target_compile_options(tenon_conform_arithmetic PRIVATE -O2)
target_include_directories(tenon_conform_arithmetic PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tenon_conform_arithmetic PUBLIC Tenon::hal)

add_executable(tenon-conform
  tool/device.cpp tool/main.cpp tool/supervisor.cpp
  operators/fixture.cpp operators/data.cpp operators/arithmetic.cpp operators/layers.cpp
  operators/attention.cpp operators/training.cpp)
target_link_libraries(tenon-conform PRIVATE
  tenon_conform_arithmetic GTest::gtest Threads::Threads ${CMAKE_DL_LIBS})
set_property(SOURCE tool/main.cpp PROPERTY COMPILE_DEFINITIONS TENON_VERSION="${PROJECT_VERSION}")
tenon_compile_quickly(tenon-conform)
