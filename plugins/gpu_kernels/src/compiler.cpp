#include "gpu_kernels/compiler.hpp"

#include "tenon/hal/descriptor.hpp"
#include "tenon/hal/helper.hpp"

namespace tenon::gpu {

Compiler::Compiler(DiskCache cache, std::string identity, const Abilities& abilities)
    : cache_(std::move(cache)), identity_(std::move(identity)), abilities_(abilities) {}

const Kernel& Compiler::kernel(const Source& source) {
  const std::string name = source.name + '-' + digest(identity_ + '\n' + source.text);
  std::unique_lock lock(mutex_);
  Entry& entry = entries_[name];
  lock.unlock();
  const std::scoped_lock building(entry.mutex);
  if (entry.kernel) return *entry.kernel;

  hal::reserve_standard_descriptors();
  if (const std::string binary = cache_.read(name); !binary.empty()) {
    entry.kernel = load(source, binary);
  }
  if (!entry.kernel) {
    hal::log(TENON_LOG_INFO, "compiling the kernel " + name);
    Compiled compiled = compile(source);
    if (!compiled.binary.empty()) cache_.write(name, compiled.binary);
    entry.kernel = std::move(compiled.kernel);
  }
  return *entry.kernel;
}

}  // namespace tenon::gpu
