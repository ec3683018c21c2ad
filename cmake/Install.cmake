# A relocatable tree with the build tree's layout, and find_package(Tenon).

include(CMakePackageConfigHelpers)

set_target_properties(tenon_hal PROPERTIES EXPORT_NAME hal)
set_target_properties(tenon_core PROPERTIES EXPORT_NAME core)
foreach(library hal:hal core:core profiler:profiler mpi:core/mpi)
  string(REPLACE ":" ";" library ${library})
  list(POP_FRONT library name folder)
  if(TARGET tenon_${name})
    install(TARGETS tenon_${name} EXPORT Tenon LIBRARY DESTINATION lib INCLUDES DESTINATION include)
    install(DIRECTORY ${folder}/include/ DESTINATION include)
  endif()
endforeach()

foreach(tool tenon_cli tenon-prof tenon-conform tenon-train tenon-generate tenon-speech)
  if(TARGET ${tool})
    install(TARGETS ${tool} RUNTIME DESTINATION bin)
  endif()
endforeach()

# The template, `minimal`, is not a device.
foreach(plugin cpu cuda npusim opencl)
  if(TARGET tenon_plugin_${plugin})
    install(TARGETS tenon_plugin_${plugin} LIBRARY DESTINATION lib/tenon/plugins)
  endif()
endforeach()

install(EXPORT Tenon NAMESPACE Tenon:: FILE TenonConfig.cmake DESTINATION lib/cmake/Tenon)
write_basic_package_version_file(TenonConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TenonConfigVersion.cmake DESTINATION lib/cmake/Tenon)
