# Tenon as a project outside the checkout gets it.
if(NOT PROJECT_IS_TOP_LEVEL OR NOT TARGET tenon-prof)
  return()
endif()

function(tenon_add_install_test name)
  add_test(NAME package_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set_tests_properties(package_${name} PROPERTIES TIMEOUT 1800 ${ARGN}
    ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endfunction()

tenon_add_install_test(built)
tenon_add_install_test(installed RESOURCE_LOCK install)
tenon_add_install_test(fetched LABELS long)
if(EXISTS /etc/debian_version)
  tenon_add_install_test(debs RESOURCE_LOCK install)
endif()
