// Device memory, in stream order. Under the device's lock.
//
// A dropped block is free at once and keeps its stamps. Its next owner inherits them, so reuse on
// the same stream costs nothing, and reuse elsewhere is ordered like any other conflict.
#pragma once

#include "runtime/memory/loans.hpp"
#include "runtime/memory/slab_pool.hpp"

namespace tenon::detail {

class DeviceAllocator {
 public:
  // With `plugin_gc` nothing is cached here: each block is an allocation of the plugin's.
  DeviceAllocator(Timeline& timeline, Loans& loans, bool plugin_gc, std::uint64_t memory_limit)
      : limit(memory_limit),
        timeline_(timeline),
        loans_(loans),
        pool_(timeline, false),
        plugin_gc_(plugin_gc) {}

  // `bytes` is above 0 and below 2^61.
  Block* allocate(Lock& lock, StreamState& stream, std::uint64_t bytes) {
    const std::uint64_t size = pool_.block_size(bytes);
    FreeIndex& index = pool_.index(stream.slot, tier_of(size));
    Block* block = index.quick_fit(size);
    if (block != nullptr && block->stamps.is_only(stream.slot) && suits(*block, size)) [[likely]] {
      index.remove(block);
    } else {
      block = search(lock, stream, size);
    }
    if (block->slab->index != nullptr) pool_.split(block, size);
    block->stamps.inherit();
    live += block->bytes;
    peak_live = std::max(peak_live, live);
    hooks::allocated(timeline_.driver().trace, id_of(block), block->bytes, live, reserved());
    return block;
  }

  void free(Block* block) noexcept {
    const std::uint64_t bytes = block->bytes;
    live -= bytes;
    if (block->slab->index != nullptr) [[likely]] {
      pool_.cache(block);
    } else {
      pool_.release(block);
    }
    hooks::freed(timeline_.driver().trace, id_of(block), bytes, live, reserved());
  }

  void trim(Lock& lock);
  void close() noexcept { pool_.close(); }
  std::uint64_t reserved() const noexcept { return pool_.reserved(); }
  const SlabPool& pool() const noexcept { return pool_; }

  std::uint64_t limit;  // 0: none
  std::uint64_t live = 0;
  std::uint64_t peak_live = 0;
  std::uint64_t peak_reserved = 0;

 private:
  static std::uint64_t id_of(const Block* block) { return reinterpret_cast<std::uintptr_t>(block); }

  // A block that cannot be split is not spent on a much smaller tensor.
  bool suits(const Block& block, std::uint64_t size) const noexcept {
    return pool_.divisible() || block.bytes <= size + size / 4;
  }

  // Each gives a block that is in no index, or, but for the first, nullptr.
  Block* search(Lock& lock, StreamState& stream, std::uint64_t size);
  Block* reuse_own(StreamState& stream, std::uint64_t size);
  Block* reuse_idle_slab(StreamState& stream, std::uint64_t size);
  Block* reuse_any(std::size_t tier, std::uint64_t size);
  Block* grow(Lock& lock, StreamState& stream, std::uint64_t slab_bytes, std::uint64_t size,
              std::string& refusal);

  [[noreturn]] void throw_out_of_memory(Lock& lock, std::uint64_t size,
                                        const std::string& refusal) const;

  Timeline& timeline_;
  Loans& loans_;
  SlabPool pool_;
  const bool plugin_gc_;
};

}  // namespace tenon::detail
