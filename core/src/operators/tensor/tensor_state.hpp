// What a Tensor handle points to: a view, and the storage that views share.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "runtime/device/plugin_object.hpp"
#include "runtime/submit/command.hpp"
#include "support/access.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/kernels.h"
#include "tenon/tensor.hpp"

namespace tenon::detail {

struct Block;
struct Storage;

// Unchanged after it is made, but for the two atomics.
struct TensorState {
  std::atomic<std::uint32_t> references;
  DType dtype;  // 0 for a name that a NamedTensors lacks
  Storage* storage;
  std::uint64_t offset;                           // bytes into the storage
  std::int64_t count;                             // of elements
  mutable std::atomic<std::uint64_t> known_hash;  // 0 until `hash` has been called
  Shape shape;
  Shape strides;

  // Of dtype, shape, strides and whether it is pinned.
  std::uint64_t hash() const noexcept {
    const std::uint64_t known = known_hash.load(std::memory_order_relaxed);
    return known != 0 ? known : compute_hash();
  }
  std::int32_t layout() const noexcept;  // TENON_LAYOUT_*
  // Whether some element may stand at several indices, as after `expand`.
  bool repeats() const noexcept;
  // From the first element to the end of the last.
  std::uint64_t span_bytes() const noexcept;
  tenon_tensor descriptor() const noexcept;

 private:
  std::uint64_t compute_hash() const noexcept;
};

// Views can share bytes only within one `memory`, which is their storage. For adopted ones it is
// an object of the driver's, or else 0, and then the offset is an address.
struct Place {
  std::uintptr_t memory;
  std::uint64_t offset;
  auto operator<=>(const Place&) const = default;
};

struct Span {
  Place place;
  std::uint64_t end;

  // Neither is empty.
  bool meets(const Span& other) const noexcept {
    return place.memory == other.place.memory && place.offset < other.end &&
           other.place.offset < end;
  }
};

// For storage that is not simply a block of the device's allocator.
struct ForeignMemory {
  Tensor backing;  // see `bind`
  // For adopted memory:
  Place place;
  std::optional<PluginObject> buffer;
  Stamps no_stamps;  // if it has no bytes, and so no buffer
  std::function<void()> on_release;
  // For a name that a NamedTensors lacks, whose storage has no device:
  std::function<std::string()> complaint;
};

// What dropping a tensor reads shares one cache line with the start of `first`.
struct StorageHead {
  // One for each TensorState on this storage that still has a handle.
  std::atomic<std::uint32_t> references;
  std::atomic<std::uint32_t> watched;  // how many of those its Watches hold
  Block* block;
  // The block's neighbours when it was allocated, which they mostly stay. Only for prefetching.
  const Block* likely_before;
  const Block* likely_after;
  std::unique_ptr<ForeignMemory> foreign;
  TensorState first;  // the view that it was made with, which saves an allocation
};

// It keeps its device open.
struct alignas(64) Storage : StorageHead, Allocation {
  bool stands_in;  // for a cached function's argument, whose own memory is laid out otherwise
  std::uint32_t capture;  // the one that it was made in, or 0
};

inline tenon_tensor TensorState::descriptor() const noexcept {
  return {.size = sizeof(tenon_tensor),
          .dtype = static_cast<tenon_dtype>(dtype),
          .rank = static_cast<std::uint32_t>(shape.size()),
          .buffer = count == 0 ? nullptr : storage->buffer,
          .allocation_offset = storage->offset,
          .view_offset = offset,
          .shape = shape.data(),
          .strides = strides.data()};
}

[[noreturn]] void refuse_missing(const TensorState& tensor);

inline const TensorState& state_of(const Tensor& tensor) {
  const TensorState& state = Access::state(tensor, "Tensor");
  if (state.dtype == DType{}) [[unlikely]] {
    refuse_missing(state);
  }
  return state;
}

// Takes over one of the state's references.
inline Tensor handle_to(TensorState& state) noexcept { return Access::make<Tensor>(&state); }

// The tensor has elements.
inline Use use_of(const TensorState& tensor, bool reads, bool writes) noexcept {
  const TensorState& all = tensor.storage->first;
  const auto bits = [](const TensorState& of) {
    return of.count * hal::facts_of(static_cast<tenon_dtype>(of.dtype)).bits;
  };
  const bool whole =
      tensor.dtype == all.dtype ? tensor.count == all.count : bits(tensor) == bits(all);
  return {tensor.storage, reads, writes, whole};
}
Footprint footprint_of(const TensorState& tensor, bool written);

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) noexcept {
  const auto product =
      static_cast<__uint128_t>(hash ^ value ^ 0x2545f4914f6cdd1dU) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

inline std::int64_t product(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

// The bytes of a contiguous tensor. Throws for a negative extent, or a size that no device has.
std::uint64_t checked_byte_count(const Shape& shape, DType dtype);
Shape contiguous_strides(const Shape& shape);

// A new view of `base`'s storage, at `offset` bytes into that. Nothing is checked.
Tensor make_view(const TensorState& base, DType dtype, const Shape& shape, const Shape& strides,
                 std::uint64_t offset);
// The same view with a reference of its own to the storage, for the core to keep.
Tensor own_view(const TensorState& tensor);
// `bytes` bytes of the storage from `offset` on, as u8.
Tensor byte_view(const TensorState& base, std::uint64_t offset, std::uint64_t bytes);
// `Tensor::view`, or an empty handle if the strides do not allow it.
Tensor try_view(const Tensor& tensor, const Shape& shape);

// Whether views of the two might share bytes.
inline bool may_meet(const Storage& a, const Storage& b) noexcept {
  return &a == &b || (a.adopted && b.adopted);
}
Span span_of(const TensorState& tensor) noexcept;
// Whether the byte spans of two views meet.
bool spans_meet(const TensorState& a, const TensorState& b) noexcept;
bool is_same_view(const TensorState& a, const TensorState& b) noexcept;

// "f32[8, 576]"
std::string describe(const TensorState& tensor);

}  // namespace tenon::detail
