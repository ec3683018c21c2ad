# Installing: a relocatable tree with the build tree's layout, in components that can be left out.

include(CMakePackageConfigHelpers)

# tenon_install(COMPONENT TARGET [ARGUMENT...]) installs a program, a library or a plugin.
function(tenon_install component target)
  get_target_property(type ${target} TYPE)
  set(folder lib)
  set(way_to_lib ../lib)
  if(type STREQUAL MODULE_LIBRARY)
    set(folder lib/tenon/plugins)
    set(way_to_lib ../..)
  endif()
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${way_to_lib})
  # A RUNPATH that CMake rewrites when it installs is padded with empty entries, which the loader
  # takes for the working directory. So both trees have the same one.
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} ${ARGN}
    RUNTIME DESTINATION bin COMPONENT ${component}
    LIBRARY DESTINATION ${folder} COMPONENT ${component}
    INCLUDES DESTINATION include)
endfunction()

# Installs Tenon::NAME with the calling folder's include/, and its CMake and pkg-config files.
function(tenon_install_library component name description)
  set_target_properties(tenon_${name} PROPERTIES EXPORT_NAME ${name})
  tenon_install(${component} tenon_${name} EXPORT Tenon-${name})
  install(DIRECTORY include/ DESTINATION include COMPONENT ${component})
  install(EXPORT Tenon-${name} NAMESPACE Tenon:: DESTINATION lib/cmake/Tenon COMPONENT ${component})

  set(module tenon-${name})
  set(requires)
  set(libraries)
  if(name STREQUAL core)
    set(module tenon)
    set(libraries "-L\${prefix}/lib -ltenon")
  elseif(NOT name STREQUAL hal)
    set(requires tenon)
    set(libraries "-L\${prefix}/lib -ltenon_${name}")
  endif()
  configure_file(${PROJECT_SOURCE_DIR}/cmake/module.pc.in ${module}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${module}.pc
    DESTINATION lib/pkgconfig COMPONENT ${component})
endfunction()

# find_package precedes a build, so it asks about the source interface, which outlasts a soname.
write_basic_package_version_file(TenonConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/TenonConfig.cmake cmake/TenonPlugin.cmake
  ${PROJECT_BINARY_DIR}/TenonConfigVersion.cmake
  DESTINATION lib/cmake/Tenon COMPONENT core)
install(DIRECTORY docs DESTINATION share/doc/tenon COMPONENT core)
install(FILES README.md DESTINATION share/doc/tenon COMPONENT core)
install(DIRECTORY plugins/minimal DESTINATION share/tenon COMPONENT core)
