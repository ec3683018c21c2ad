# Compiler settings, and the kinds of target. The build tree has the installed layout.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(TENON_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/tenon/plugins)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow>")
# Designated initialisers leave fields zero on purpose: that is how the ABI's structs grow.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Wno-missing-field-initializers>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 warns falsely inside std::string's operator+.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # Clang warns inside libstdc++ 12's stable_sort, and inside Google Benchmark's macros.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wno-deprecated-declarations;-Wno-c2y-extensions>")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-unknown-warning-option>)
endif()
if(TENON_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()
if(TENON_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${TENON_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${TENON_SANITIZE})
  add_library(tenon_common_headers INTERFACE IMPORTED)
  target_precompile_headers(tenon_common_headers INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:${CMAKE_CURRENT_LIST_DIR}/common_headers.hpp>)
  link_libraries($<BUILD_INTERFACE:tenon_common_headers>)
endif()

find_package(Threads REQUIRED)

# Adds each folder under `parent` that has a CMakeLists.txt: those named after it, then the rest in
# alphabetical order.
function(tenon_add_subdirectories parent)
  set(base ${CMAKE_CURRENT_SOURCE_DIR}/${parent})
  file(GLOB folders RELATIVE ${base} CONFIGURE_DEPENDS ${base}/*/CMakeLists.txt)
  list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
  list(PREPEND folders ${ARGN})
  list(REMOVE_DUPLICATES folders)
  foreach(folder IN LISTS folders)
    add_subdirectory(${parent}/${folder})
  endforeach()
endfunction()

# tenon_add_library(NAME FILE_NAME SOURCE...) makes Tenon::NAME, a versioned shared library whose
# public headers are in include/ of the calling folder. It exports the namespace `tenon` alone.
function(tenon_add_library name file_name)
  add_library(tenon_${name} SHARED ${ARGN})
  add_library(Tenon::${name} ALIAS tenon_${name})
  target_include_directories(tenon_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  set(script ${PROJECT_SOURCE_DIR}/cmake/library.map)
  target_link_options(tenon_${name} PRIVATE LINKER:--version-script=${script})
  set_target_properties(tenon_${name} PROPERTIES OUTPUT_NAME ${file_name} LINK_DEPENDS ${script}
    SOVERSION ${PROJECT_VERSION_MAJOR})
  if(NOT SKBUILD)  # a wheel has a copy in place of each link
    set_target_properties(tenon_${name} PROPERTIES VERSION ${PROJECT_VERSION})
  endif()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/TenonPlugin.cmake)
set_property(GLOBAL PROPERTY TENON_PLUGIN_EXPORTS ${PROJECT_SOURCE_DIR}/hal/plugin.map)

# The same for one of Tenon's own: it lands where the core looks, and is the component NAME.
function(tenon_ship_plugin name)
  tenon_add_plugin(${name} DIRECTORY ${TENON_PLUGIN_DIR} ${ARGN})
  tenon_install(${name} tenon_plugin_${name})
endfunction()

# Gives the target a header LIST.hpp, with the name and text of each file in the folder.
function(tenon_embed target list folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file IN LISTS files)
    cmake_path(GET file FILENAME name)
    file(READ ${file} text)
    string(APPEND entries "{\"${name}\", R\"source(${text})source\"},\n")
  endforeach()
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.hpp.in ${list}.hpp @ONLY)
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# For code whose speed does not matter: it compiles in half the time.
function(tenon_compile_quickly target)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:C,CXX>:-O0>)
endfunction()
