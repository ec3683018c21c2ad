file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tenon_cli ${sources})
set_target_properties(tenon_cli PROPERTIES OUTPUT_NAME tenon)
target_link_libraries(tenon_cli PRIVATE
  Tenon::core Tenon::hal Boost::headers CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(tenon_cli PRIVATE ../src)
tenon_compile_quickly(tenon_cli)
tenon_install(core tenon_cli)
