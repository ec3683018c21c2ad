# The PyTorch backend, as the module tenon._C of the interpreter in Python_EXECUTABLE.
# build/python is a folder for PYTHONPATH, with the layout that the wheel has.

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# PyTorch's own CMake package would ask for the CUDA toolkit, which this module does not need.
execute_process(COMMAND ${Python_EXECUTABLE} -c [[
import os, torch
from torch.utils.cpp_extension import include_paths
lib, kineto = (os.path.join(torch.__path__[0], each) for each in ("lib", "include/kineto"))
print(torch.__version__, lib, kineto, *include_paths(), sep=";", end="")
]] OUTPUT_VARIABLE torch_facts ERROR_VARIABLE torch_errors RESULT_VARIABLE torch_failed)
if(torch_failed)
  message(FATAL_ERROR "${Python_EXECUTABLE} must have PyTorch and setuptools:\n${torch_errors}")
endif()
list(POP_FRONT torch_facts TENON_TORCH_VERSION torch_libraries)
if(TENON_TORCH_VERSION VERSION_LESS 2.13)
  message(FATAL_ERROR "Tenon needs PyTorch 2.13 or later, and found ${TENON_TORCH_VERSION}")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
Python_add_library(tenon_python MODULE WITH_SOABI ${sources})
target_include_directories(tenon_python PRIVATE src)
target_include_directories(tenon_python SYSTEM PRIVATE ${torch_facts})
target_compile_definitions(tenon_python PRIVATE AT_PER_OPERATOR_HEADERS)
target_compile_options(tenon_python PRIVATE $<$<CONFIG:Release>:-O2>)
foreach(name c10 torch_cpu torch_python)
  target_link_libraries(tenon_python PRIVATE ${torch_libraries}/lib${name}.so)
endforeach()
target_link_libraries(tenon_python PRIVATE Tenon::core)
add_dependencies(tenon_python tenon_plugin_cpu)

set(package ${PROJECT_BINARY_DIR}/python/tenon)
# `import torch` has loaded PyTorch's libraries by then, so no path to them is kept.
set_target_properties(tenon_python PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib BUILD_WITH_INSTALL_RPATH ON)
file(CONFIGURE OUTPUT ${package}/torch_version.txt CONTENT "${TENON_TORCH_VERSION}\n")
file(GLOB modules CONFIGURE_DEPENDS tenon/*)
foreach(path IN LISTS modules ITEMS ${PROJECT_BINARY_DIR}/lib ${PROJECT_BINARY_DIR}/bin)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenon_entry_points.py
  ${PROJECT_BINARY_DIR}/python/tenon_entry_points.py SYMBOLIC)

if(SKBUILD)
  install(FILES tenon_entry_points.py DESTINATION ${SKBUILD_PLATLIB_DIR} COMPONENT python)
  install(TARGETS tenon_python DESTINATION . COMPONENT python)
  install(FILES ${package}/torch_version.txt DESTINATION . COMPONENT python)
endif()
