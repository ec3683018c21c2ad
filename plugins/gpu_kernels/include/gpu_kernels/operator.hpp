// The standard operators on a GPU, for any driver. An operator turns a launch into kernels and
// calls of the vendor's library; a plugin only has to queue those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "gpu_kernels/compiler.hpp"
#include "tenon/hal/kernels.h"

namespace tenon::gpu {

inline constexpr std::size_t max_buffers = 16;

// A place in device memory. `buffer` is null for none.
struct Address {
  tenon_buffer* buffer = nullptr;
  std::uint64_t offset = 0;  // in bytes
};

// A batch of row-major matrices. The strides count elements.
struct Matrices {
  Address first;
  tenon_dtype dtype;
  std::int64_t row_stride;  // at least the length of a stored row
  std::int64_t batch_stride;
  bool transposed;  // what is stored is the operand's transpose; never so for `out`
};

// out[m, n] = a[m, k] b[k, n] + bias[n], plus the old `out` with `accumulate`. Sums are f32, no
// extent is 0, and it asks only for what the Library has.
struct Gemm {
  std::int64_t batch, m, n, k;
  Matrices a, b, out;
  Address bias;     // contiguous, with the dtype of `out`
  bool accumulate;  // only into f32
  bool allows_tf32;
  Address workspace;  // aligned to 256 bytes if the launch's workspace is
};

// A driver's stream. Its functions throw hal::Failure.
class Queue {
 public:
  // The kernel's arguments are a pointer to the start of each buffer, which may be null, and then
  // one struct. `groups` is from 1 to 2^31 - 1.
  virtual void run(const Kernel& kernel, std::uint32_t groups,
                   std::span<tenon_buffer* const> buffers,
                   std::span<const std::byte> parameters) = 0;
  // May return false with `out` unchanged; a kernel then does the work.
  virtual bool gemm(const Gemm& gemm) = 0;

 protected:
  ~Queue() = default;
};

class Plan;

// How an operator is done, with its kernels at hand.
struct Recipe {
  std::function<void(Plan&)> plan;
  bool needs_workspace = false;
};

// A prepared operator: what stands behind a tenon_kernel. It never changes, so any number of
// threads may use it. It only queues work, so a graph may hold it.
class Operator {
 public:
  // Compiles all that a launch may need. Throws hal::Failure with TENON_UNSUPPORTED to decline. The
  // device must have TENON_TRAIT_SPECIALISES.
  Operator(const tenon_signature& signature, Compiler& compiler);

  // Whether to ask `workspace_size`, which may also decline a launch's shapes.
  bool needs_workspace() const { return recipe_.needs_workspace || most_loop_steps_ != 0; }
  std::uint64_t workspace_size(const tenon_launch& launch) const;
  // Queues any number of commands, perhaps none.
  void launch(const tenon_launch& launch, Queue& queue) const;

 private:
  Recipe recipe_;
  std::int64_t most_loop_steps_;
};

}  // namespace tenon::gpu
