#include "modules.hpp"

#include <numeric>
#include <utility>

#include "nvrtc.hpp"

namespace tenon::cuda {
namespace {

std::unique_ptr<Module> module_of(const gpu::Source& source, const std::string& image) {
  auto loaded = std::make_unique<Module>();
  TENON_CUDA(cuModuleLoadData, &loaded->module, image.c_str());
  TENON_CUDA(cuModuleGetFunction, &loaded->function, loaded->module, source.name.c_str());
  return loaded;
}

std::string identity_for(int capability) {
  const std::vector<std::string> options = nvrtc::options_for(capability);
  return std::accumulate(options.begin(), options.end(), nvrtc::identity());
}

bool is_about_the_device(const hal::Failure& failure) {
  return failure.status() == TENON_OUT_OF_MEMORY || failure.status() == TENON_DEVICE_LOST;
}

}  // namespace

Modules::Modules(gpu::DiskCache cache, int capability)
    : Compiler(std::move(cache), identity_for(capability),
               {.scratch_bytes = 48 << 10, .loads_ahead = true, .tensor_cores = capability >= 80}),
      options_(nvrtc::options_for(capability)),
      // Earlier drivers cannot capture such a launch.
      start_early_(capability >= 90 && driver.version >= 12030) {}

std::optional<gpu::Library> Modules::library() {
  const std::scoped_lock lock(blas_mutex_);
  try {
    if (!blas_) blas_ = std::make_unique<Blas>();
    return Blas::abilities;
  } catch (const hal::Failure& failure) {
    if (is_about_the_device(failure)) throw;
    if (!std::exchange(warned_of_blas_, true)) {
      hal::log(TENON_LOG_WARNING,
               std::string("cuda: matmul is slower without cuBLASLt: ") + failure.what());
    }
    return std::nullopt;
  }
}

Modules::Compiled Modules::compile(const gpu::Source& source) {
  std::string image = nvrtc::compile(source, options_).code;
  return {module_of(source, image), std::move(image)};
}

std::unique_ptr<gpu::Kernel> Modules::load(const gpu::Source& source,
                                           const std::string& binary) try {
  return module_of(source, binary);
} catch (const hal::Failure& failure) {
  if (is_about_the_device(failure)) throw;
  return nullptr;
}

}  // namespace tenon::cuda
