// Bytes that commands read and write, as the runtime sees them.
#pragma once

#include <cstddef>

#include "runtime/bad_data/taint.hpp"
#include "runtime/stream/stamps.hpp"
#include "tenon/hal/base.h"

namespace tenon::detail {

class DeviceState;

// Of allocations that overlap, and together cover `bytes`.
struct SharedTaint {
  Taint taint;
  std::uint64_t bytes;
};

struct Allocation {
  // Under the device's lock.
  Taint& taint() noexcept { return shared != nullptr ? shared->taint : own_taint; }
  // Whether it has all the bytes that its taint is about.
  bool spans_taint() const noexcept { return shared == nullptr || shared->bytes == bytes; }

  DeviceState* device;
  Stamps* stamps;  // under the device's lock; null while there is no memory
  tenon_buffer* buffer;
  std::uint64_t offset;  // into the buffer
  std::byte* address;    // where the host can address it
  std::uint64_t bytes;
  Taint own_taint;
  SharedTaint* shared;
  bool pinned;
  bool adopted;  // the program's own memory, which other allocations may cover too
};

}  // namespace tenon::detail
