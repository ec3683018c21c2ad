// NVRTC, NVIDIA's compiler as a library, opened at run time. Functions throw hal::Failure.
#pragma once

#include <string>
#include <vector>

#include "gpu_kernels/compiler.hpp"

namespace tenon::cuda::nvrtc {

// Such as "13.0". Throws TENON_UNSUPPORTED if there is no NVRTC.
std::string version();
// Tells this NVRTC from any other.
std::string identity();

// The options for a GPU of that compute capability, such as 90. If NVRTC is older than the GPU they
// ask for PTX, which the driver compiles. Declines a GPU that is too old.
std::vector<std::string> options_for(int capability);

struct Image {
  std::string code;  // machine code, or else PTX
  std::string ptx;
  std::string log;
};

// Declines a source that does not compile, with the compiler's messages.
Image compile(const gpu::Source& source, const std::vector<std::string>& options);

}  // namespace tenon::cuda::nvrtc
