// A device's kernels, and its cuBLASLt. Its context must be current for every member.
#pragma once

#include <vector>

#include "blas.hpp"
#include "driver.hpp"

namespace tenon::cuda {

// A module with one kernel.
struct Module final : gpu::Kernel {
  Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module() override {
    if (module != nullptr) driver.cuModuleUnload(module);
  }

  CUmodule module = nullptr;
  CUfunction function = nullptr;
};

class Modules final : public gpu::Compiler {
 public:
  // For a compute capability such as 90.
  Modules(gpu::DiskCache cache, int capability);

  // Throws if memory is short. Whatever goes wrong, the next call tries again.
  std::optional<gpu::Library> library() override;
  // Only for operators that were told of a library.
  Blas& blas() const { return *blas_; }
  // Whether a kernel may start before the one before it has ended. It then waits by itself.
  bool start_early() const { return start_early_; }

 private:
  Compiled compile(const gpu::Source& source) override;
  std::unique_ptr<gpu::Kernel> load(const gpu::Source& source, const std::string& binary) override;

  std::vector<std::string> options_;
  bool start_early_;
  std::mutex blas_mutex_;
  bool warned_of_blas_ = false;
  std::unique_ptr<Blas> blas_;
};

}  // namespace tenon::cuda
