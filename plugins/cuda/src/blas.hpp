// cuBLAS, opened at run time.
#pragma once

#include <memory>
#include <mutex>

#include "driver.hpp"
#include "gpu_kernels/planner.hpp"

struct cublasContext;

namespace tenon::cuda {

// One handle serves all of a device's streams, since destroying one waits for the whole device.
// Each stream brings its own workspace, which keeps results reproducible and lets a graph hold
// the calls. The device's context must be current for every member.
class Blas {
 public:
  static constexpr std::size_t workspace_bytes = 8 << 20;

  // Throws hal::Failure, which is TENON_OUT_OF_MEMORY if that is the cause.
  static std::unique_ptr<Blas> create();

  explicit Blas(cublasContext* handle) : handle_(handle) {}
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Returns false, with nothing queued, if cuBLAS does not take these sizes.
  bool gemm(const gpu::Gemm& gemm, CUstream stream, CUdeviceptr workspace);

 private:
  std::mutex mutex_;
  cublasContext* handle_;
};

}  // namespace tenon::cuda
