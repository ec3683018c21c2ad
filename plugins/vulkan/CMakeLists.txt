# Debian's shared shaderc lacks glslang's symbols, so the archives are linked, and so nothing but
# the driver is needed at run time.
find_path(TENON_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h)
find_path(TENON_SHADERC_INCLUDE_DIR shaderc/shaderc.hpp)
find_library(TENON_SHADERC_ARCHIVE libshaderc_combined.a)
if(NOT TENON_VULKAN_INCLUDE_DIR OR NOT TENON_SHADERC_INCLUDE_DIR OR NOT TENON_SHADERC_ARCHIVE)
  message(STATUS "Vulkan's headers or shaderc were not found: leaving out the vulkan plugin")
  return()
endif()
set(archives ${TENON_SHADERC_ARCHIVE})
foreach(name glslang MachineIndependent OSDependent OGLCompiler GenericCodeGen HLSL SPIRV
             SPIRV-Tools-opt SPIRV-Tools)
  find_library(TENON_${name}_ARCHIVE lib${name}.a)
  if(TENON_${name}_ARCHIVE)  # which of them exist depends on the version
    list(APPEND archives ${TENON_${name}_ARCHIVE})
  endif()
endforeach()

add_library(tenon_vulkan_api INTERFACE)
target_include_directories(tenon_vulkan_api SYSTEM INTERFACE ${TENON_VULKAN_INCLUDE_DIR})
target_compile_definitions(tenon_vulkan_api INTERFACE VK_NO_PROTOTYPES)

# The part that the benchmark's peer uses too.
add_library(tenon_vulkan_driver STATIC
  src/adapter.cpp src/api.cpp src/context.cpp src/memory.cpp src/spirv.cpp)
tenon_embed(tenon_vulkan_driver glsl_files glsl)
target_include_directories(tenon_vulkan_driver INTERFACE src)
target_include_directories(tenon_vulkan_driver SYSTEM PRIVATE ${TENON_SHADERC_INCLUDE_DIR})
target_link_libraries(tenon_vulkan_driver PUBLIC tenon_gpu_kernels tenon_vulkan_api
  PRIVATE -Wl,--start-group ${archives} -Wl,--end-group Threads::Threads ${CMAKE_DL_LIBS})

tenon_ship_plugin(vulkan SOURCES
  src/arguments.cpp src/graph.cpp src/interop.cpp src/kernels.cpp src/plugin.cpp src/profiler.cpp
  src/shaders.cpp src/steps.cpp src/stream.cpp)
target_link_libraries(tenon_plugin_vulkan PRIVATE tenon_vulkan_driver)
