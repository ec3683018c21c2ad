// Storage that does not get its memory from the allocator, and the end of any storage.
#pragma once

#include "operators/tensor/tensor_state.hpp"

namespace tenon::detail {

// Whether the storage was made during a capture, and has no memory yet.
inline bool is_unbound(const Storage& storage) noexcept {
  return !storage.adopted && storage.stamps == nullptr && storage.bytes != 0;
}

// Places storage from a capture `offset` bytes into `backing`, a contiguous tensor of Tenon's own,
// which it keeps alive and whose stamps it shares. `offset` is a multiple of the device's
// alignment. It can be bound again, while no other thread uses it; an empty handle unbinds it.
void bind(Storage& storage, const Tensor& backing, std::uint64_t offset);

// To a view that has a handle already.
Tensor another_handle(const TensorState& tensor) noexcept;

// Once its last reference has gone.
void release_storage(Storage& storage) noexcept;

}  // namespace tenon::detail
