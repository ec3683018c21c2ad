if(PROJECT_IS_TOP_LEVEL AND EXISTS /etc/debian_version AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME arm_under_qemu COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run)
  set_tests_properties(arm_under_qemu PROPERTIES LABELS long TIMEOUT 7200)
endif()
