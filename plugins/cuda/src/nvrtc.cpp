#include "nvrtc.hpp"

#include <nvrtc.h>

#include <algorithm>

#include "driver.hpp"
#include "libraries.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::cuda::nvrtc {
namespace {

#define TENON_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                \
  X(nvrtcGetErrorString)         \
  X(nvrtcGetNumSupportedArchs)   \
  X(nvrtcGetSupportedArchs)      \
  X(nvrtcCreateProgram)          \
  X(nvrtcDestroyProgram)         \
  X(nvrtcCompileProgram)         \
  X(nvrtcGetProgramLogSize)      \
  X(nvrtcGetProgramLog)          \
  X(nvrtcGetPTXSize)             \
  X(nvrtcGetPTX)                 \
  X(nvrtcGetCUBINSize)           \
  X(nvrtcGetCUBIN)

struct Library {
  TENON_NVRTC_FUNCTIONS(TENON_DECLARE_FUNCTION)
  std::uintmax_t bytes = 0;  // of its file, which tells builds of one version apart
};

const Library& api() {
  static const Library loaded = [] {
    const auto [library, path] = open_library("nvrtc", "nvidia-cuda-nvrtc");
    Library functions{.bytes = std::filesystem::file_size(path)};
    TENON_NVRTC_FUNCTIONS(TENON_BIND_FUNCTION)
    return functions;
  }();
  return loaded;
}

void check(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw hal::Failure(result == NVRTC_ERROR_OUT_OF_MEMORY ? TENON_OUT_OF_MEMORY : TENON_UNSUPPORTED,
                     std::string("NVRTC failed with ") + api().nvrtcGetErrorString(result), result);
}

template <typename GetSize, typename Get>
std::string output(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  if (size > 0) check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string version() {
  int major = 0, minor = 0;
  check(api().nvrtcVersion(&major, &minor));
  return std::to_string(major) + '.' + std::to_string(minor);
}

std::string identity() { return "NVRTC " + version() + ' ' + std::to_string(api().bytes); }

std::vector<std::string> options_for(int capability) {
  int count = 0;
  check(api().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(api().nvrtcGetSupportedArchs(known.data()));
  const auto later = std::ranges::upper_bound(known, capability);
  if (later == known.begin()) {
    hal::decline("NVRTC " + version() + " cannot compile for compute capability " +
                 std::to_string(capability / 10) + '.' + std::to_string(capability % 10) +
                 "; build the plugin with the headers of CUDA 12");
  }
  const int best = *std::prev(later);
  // The kernels say where a product is fused with a sum.
  return {(best == capability ? "-arch=sm_" : "-arch=compute_") + std::to_string(best),
          "--fmad=false"};
}

Image compile(const gpu::Source& source, const std::vector<std::string>& options) {
  nvrtcProgram program = nullptr;
  check(api().nvrtcCreateProgram(&program, source.text.c_str(), source.name.c_str(), 0, nullptr,
                                 nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api().nvrtcDestroyProgram)> owner(
      &program, api().nvrtcDestroyProgram);
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult result =
      api().nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  Image image{.log = output(program, api().nvrtcGetProgramLogSize, api().nvrtcGetProgramLog)};
  std::erase(image.log, '\0');
  if (result != NVRTC_SUCCESS && result != NVRTC_ERROR_OUT_OF_MEMORY) {
    hal::decline("NVRTC cannot compile " + source.name + ": " + image.log);
  }
  check(result);
  image.ptx = output(program, api().nvrtcGetPTXSize, api().nvrtcGetPTX);
  image.code = output(program, api().nvrtcGetCUBINSize, api().nvrtcGetCUBIN);
  if (image.code.empty()) image.code = image.ptx;
  return image;
}

}  // namespace tenon::cuda::nvrtc
