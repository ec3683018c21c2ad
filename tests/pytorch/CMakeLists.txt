# The PyTorch backend. Each file is one test, and those of its cases marked `long` are another.
if(NOT TARGET tenon_python)
  message(STATUS "Leaving out the tests of the PyTorch backend: TENON_BUILD_PYTHON is off")
  return()
endif()

function(add_pytest name file marks)
  add_test(NAME ${name}
    COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider -m ${marks} ${file})
  # A wheel is built with the same commands, so that the compiler's cache is of use.
  set(settings PYTHONPATH=${PROJECT_BINARY_DIR}/python PYTHONDONTWRITEBYTECODE=1
    CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER} WERROR=${TENON_WERROR})
  set_tests_properties(${name} PROPERTIES ${ARGN} ENVIRONMENT "${settings}")
endfunction()

file(GLOB files CONFIGURE_DEPENDS *_test.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  if(NOT text MATCHES "\npytestmark = pytest.mark.long")
    add_pytest(pytorch_${name} ${file} "not long" TIMEOUT 1800)
  endif()
  if(text MATCHES "pytest.mark.long")
    add_pytest(pytorch_${name}_long ${file} long TIMEOUT 14400 LABELS long)
  endif()
endforeach()
