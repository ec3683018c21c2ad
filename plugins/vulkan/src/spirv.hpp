// From a kernel's text to SPIR-V, with shaderc.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpu_kernels/compiler.hpp"

namespace tenon::vulkan {

// All about the compiler and the plugin's own GLSL that the result depends on.
std::string compiler_identity();

// `defines` stand before the text. Declines if it does not compile.
std::vector<std::uint32_t> to_spirv(const gpu::Source& source, const std::string& defines);

}  // namespace tenon::vulkan
