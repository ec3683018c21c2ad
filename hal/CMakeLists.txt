add_library(tenon_hal INTERFACE)
add_library(Tenon::hal ALIAS tenon_hal)
target_include_directories(tenon_hal INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
tenon_install_library(core hal "Tenon's plugin ABI")
install(FILES plugin.map DESTINATION share/tenon COMPONENT core)

add_subdirectory(lowering)
