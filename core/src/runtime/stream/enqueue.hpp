// Ordering a command with all that used its operands before. Under the device's mutex.
#pragma once

#include <span>

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

// An operand that has elements, and belongs to the device.
struct Use {
  const TensorState* tensor;
  bool written;
};

[[noreturn]] void throw_unbound(const TensorState& tensor);

inline Stamps& stamps_of(const TensorState& tensor) {
  if (tensor.storage->stamps == nullptr) [[unlikely]] {
    throw_unbound(tensor);
  }
  return *tensor.storage->stamps;
}

void wait_for_conflicts(DeviceState& device, StreamState& stream, std::span<const Use> uses);
void check_command(DeviceState& device, StreamState& stream, std::string_view name,
                   std::span<const Use> uses);

// Before the command is queued: inserts the waits that it needs.
inline void order(DeviceState& device, StreamState& stream, std::string_view name,
                  std::span<const Use> uses) {
  bool alone = true;
  for (const Use& use : uses) alone &= stamps_of(*use.tensor).is_only(stream.slot);
  if (!alone) [[unlikely]] {
    wait_for_conflicts(device, stream, uses);
  }
  if (device.driver.checker) [[unlikely]] {
    check_command(device, stream, name, uses);
  }
}

// After it is queued.
inline void stamp(DeviceState& device, StreamState& stream, std::span<const Use> uses) {
  ++device.counters.commands;
  const Tick tick = device.timeline.advance(stream);
  for (const Use& use : uses) {
    Stamp& own = use.tensor->storage->stamps->of(stream.slot);
    own.used = tick;
    if (use.written) own.written = tick;
  }
}

}  // namespace tenon::detail
