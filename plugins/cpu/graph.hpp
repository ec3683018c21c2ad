// Kernels, and lists of commands that one queue entry runs.
#pragma once

#include <functional>

#include "cpu_kernels/kernels.hpp"
#include "device.hpp"
#include "tenon/hal/graph.h"

struct tenon_kernel {
  tenon::cpu::Kernel kernel;
};

namespace tenon::cpu {

// A small elementwise launch, reduced to what its loop needs.
struct FlatCall {
  Kernel::Flat::Function function;
  const void* a;
  const void* b;
  void* out;
  std::int64_t count;

  void operator()() const { function(a, b, out, count, nullptr, 0); }
};

// The elements of a launch that can be a FlatCall. 0 if the kernel has no flat form, or if the
// launch deserves several threads.
inline std::int64_t flat_count(const Kernel& kernel, const tenon_launch& launch) {
  const Kernel::Flat& flat = kernel.flat();
  if (flat.function == nullptr) return 0;
  const tenon_tensor& out = *launch.operands[flat.out];
  std::int64_t count = 1;
  for (std::uint32_t axis = 0; axis < out.rank; ++axis) count *= out.shape[axis];
  return count <= flat.most_elements ? count : 0;
}

inline FlatCall flat_call(const Kernel& kernel, const tenon_launch& launch, std::int64_t count) {
  const auto address = [&](int operand) {
    const tenon_tensor& tensor = *launch.operands[operand];
    return tensor.buffer->data + tensor.allocation_offset + tensor.view_offset;
  };
  const Kernel::Flat& flat = kernel.flat();
  return FlatCall{flat.function, address(flat.a), address(flat.b), address(flat.out), count};
}

struct CopyCall {
  std::byte* target;
  const std::byte* source;
  std::uint64_t bytes;

  void operator()() const;
};

inline CopyCall resolve(const tenon_copy& copy) {
  return {copy.target->data + copy.target_offset, copy.source->data + copy.source_offset,
          copy.bytes};
}

}  // namespace tenon::cpu

struct tenon_graph {
 public:
  explicit tenon_graph(const tenon_graph_description& description);

  void run() const;
  // The same, with a record for each command.
  void run(tenon::cpu::Recorder& recorder, std::uint64_t correlation) const;

 private:
  void run_node(const tenon::cpu::FlatCall& node) const {
    node.function != nullptr ? node() : others_[node.count]();
  }

  // A node without a function stands for the entry of `others_` that its count names.
  std::vector<tenon::cpu::FlatCall> nodes_;
  std::vector<std::function<void()>> others_;
};
