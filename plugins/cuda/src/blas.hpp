// cuBLASLt, opened at run time.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "driver.hpp"
#include "gpu_kernels/operator.hpp"

struct cublasLtContext;

namespace tenon::cuda {

// One handle serves all of a device's streams, since destroying one waits for the whole device.
// The device's context must be current for every member.
class Blas {
 public:
  static constexpr gpu::Library abilities{.takes_16_bits = true,
                                          .adds_bias = true,
                                          .takes_batches = true,
                                          .suits_few_rows = true,
                                          .workspace_bytes = 32 << 20};

  // Such as "13.1.0". Throws TENON_UNSUPPORTED if there is no cuBLASLt.
  static std::string version();

  // Throws hal::Failure, which is TENON_OUT_OF_MEMORY if that is the cause.
  Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Returns false, with nothing queued, if cuBLASLt does not take this product.
  bool gemm(const gpu::Gemm& gemm, CUstream stream);

 private:
  // A product's descriptors, and the algorithm that cuBLASLt's heuristics chose for it.
  class Choice;

  cublasLtContext* handle_ = nullptr;
  std::mutex mutex_;
  std::map<std::array<std::int64_t, 17>, std::unique_ptr<Choice>> choices_;
};

}  // namespace tenon::cuda
