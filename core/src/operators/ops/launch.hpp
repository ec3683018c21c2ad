// Handing a prepared kernel to the plugin.
#pragma once

#include <array>
#include <span>

#include "runtime/stream/enqueue.hpp"

namespace tenon::detail {

// In schema order; null for an absent operand.
using Operands = std::span<const TensorState* const>;

// A tenon_launch and the descriptors that it points to. It has no bad-data record yet.
class LaunchFrame {
 public:
  LaunchFrame(Operands operands, std::span<const tenon_scalar> scalars,
              const TensorState* workspace)
      : launch{.size = sizeof(tenon_launch),
               .operand_count = static_cast<std::uint16_t>(operands.size()),
               .scalar_count = static_cast<std::uint16_t>(scalars.size()),
               .operands = pointers_,
               .scalars = scalars.data()} {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      // Built in place: copying a temporary would read wide what was just written narrow, and
      // stall.
      pointers_[i] = operands[i] == nullptr ? nullptr
                                            : new (&tensors_[i])
                                                  tenon_tensor(operands[i]->descriptor());
    }
    if (workspace != nullptr) {
      launch.workspace = workspace->storage->buffer;
      launch.workspace_offset = workspace->storage->offset;
      launch.workspace_bytes = workspace->storage->bytes;
    }
  }
  LaunchFrame(const LaunchFrame&) = delete;
  LaunchFrame& operator=(const LaunchFrame&) = delete;

  tenon_launch launch;

 private:
  tenon_tensor tensors_[hal::max_operands];
  const tenon_tensor* pointers_[hal::max_operands];
};

// `lock` is from `device.lock(stream)`.
inline void launch(DeviceState& device, Lock& lock, StreamState& stream, const Kernel& kernel,
                   Operands operands, std::span<const tenon_scalar> scalars,
                   const TensorState* workspace) {
  Use list[hal::max_operands + 1];
  std::size_t count = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] != nullptr && operands[i]->count != 0) {
      list[count++] = {operands[i], ((kernel.written >> i) & 1U) != 0};
    }
  }
  if (workspace != nullptr) list[count++] = {workspace, true};
  const std::span<const Use> uses(list, count);

  LaunchFrame frame(operands, scalars, workspace);
  device.with_room(lock, &stream, [&] {
    if (kernel.schema->checks_data) {
      frame.launch.bad_data = stream.bad_data.buffer(device.timeline, stream);
      stream.bad_data.suspect(kernel.schema->name);
    }
    order(device, stream, kernel.schema->name, uses);
    const hooks::Command traced(stream.trace, hooks::CommandKind::kernel, kernel.trace_name);
    frame.launch.correlation = traced.correlation();
    device.driver.check(device.driver.kernels->launch(stream.handle, kernel.handle, &frame.launch),
                        kernel.schema->name);
  });
  stamp(device, stream, uses);
}

}  // namespace tenon::detail
