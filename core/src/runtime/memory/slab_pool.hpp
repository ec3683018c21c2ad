// Slabs from the plugin, cut into blocks and merged again. Under the device's lock.
#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <vector>

#include "runtime/memory/free_index.hpp"
#include "runtime/stream/timeline.hpp"
#include "support/object_pool.hpp"
#include "support/prefetch.hpp"

namespace tenon::detail {

// Requests fall into tiers by size, and each tier has slabs of its own, so that a small long-lived
// tensor does not pin a large slab. The two lowest tiers get slabs of a set size; the others get
// what they ask for.
inline constexpr std::size_t tier_count = 4;

constexpr std::size_t tier_of(std::uint64_t bytes) noexcept {
  return std::size_t{bytes > (1U << 20)} + std::size_t{bytes > (8U << 20)} +
         std::size_t{bytes > (128U << 20)};
}

class SlabPool {
 public:
  SlabPool(Timeline& timeline, bool pinned);

  // The size of the block for a tensor of `bytes`.
  std::uint64_t block_size(std::uint64_t bytes) const noexcept {
    return (bytes + padding_ + alignment_ - 1) & ~(alignment_ - 1);
  }
  // The slab to ask for, for a block of `size`.
  std::uint64_t slab_size(std::uint64_t size) const noexcept;
  bool divisible() const noexcept { return divisible_; }

  // Slabs have a home, so that streams seldom inherit each other's stamps.
  FreeIndex& index(Slot home, std::size_t tier) {
    if (home >= homes_.size()) [[unlikely]] {
      add_homes(home);
    }
    return (*homes_[home])[tier];
  }
  Slot home_count() const noexcept { return static_cast<Slot>(homes_.size()); }

  // A new slab as one block, not yet free. It is cached in `index`, if there is one. With `stream`,
  // whose turn the caller has, it comes from the plugin's collector.
  Block* add_slab(Lock& lock, std::uint64_t bytes, FreeIndex* index, StreamState* stream = nullptr);

  // Cuts a block that is not free down to `size`, and frees the rest.
  void split(Block* block, std::uint64_t size) {
    if (block->bytes == size || !divisible_) return;
    Block* const rest = blocks_.take();
    rest->slab = block->slab;
    rest->offset = block->offset + size;
    rest->bytes = block->bytes - size;
    rest->before = block;
    rest->after = block->after;
    if (rest->after != nullptr) rest->after->before = rest;
    rest->stamps.clear();
    rest->stamps.merge(block->stamps);
    block->after = rest;
    block->bytes = size;
    block->slab->index->insert(rest);
  }

  // Frees a block of a cached slab, merging it with free neighbours.
  void cache(Block* block) {
    prefetch(block->after);
    prefetch(block->before);
    FreeIndex& home = *block->slab->index;
    if (block->after != nullptr && block->after->free) {
      home.remove(block->after);
      absorb_next(block);
    }
    if (block->before != nullptr && block->before->free) {
      block = block->before;
      home.remove(block);
      absorb_next(block);
    }
    home.insert(block);
  }

  // Gives a whole slab back to the plugin, behind the work that used it. Never waits.
  void release(Block* block) noexcept;
  // The same for the wholly free slabs of one index, or of all.
  void release_free_slabs(FreeIndex& index);
  void release_free_slabs();
  // Waits until the plugin has all that was released, and has it trim.
  void finish_releases(Lock& lock);

  std::uint64_t reserved() const noexcept { return reserved_; }
  // Asked for, or released and perhaps still with the device.
  std::uint64_t in_transit() const noexcept {
    return asked_for_ + awaiting_event_ + awaiting_plugin_;
  }
  std::uint64_t largest_free_block() const;
  template <typename Test>
  bool any_slab(const Test& test) const {
    return std::ranges::any_of(slabs_, test);
  }

  // After the timeline has closed: frees every slab, in use or not.
  void close() noexcept;

 private:
  void absorb_next(Block* block) {
    Block* const absorbed = block->after;
    block->stamps.merge(absorbed->stamps);
    block->bytes += absorbed->bytes;
    block->after = absorbed->after;
    if (block->after != nullptr) block->after->before = block;
    blocks_.give(absorbed);
  }
  void add_homes(Slot home);
  bool release_through_plugin(const Slab& slab, const Stamps& stamps) noexcept;
  void release_after_event(const Slab& slab, Stamps stamps);

  struct ListedSlab : Slab {
    std::list<ListedSlab>::iterator place;
  };

  Timeline& timeline_;
  Driver& driver_;
  const bool pinned_;
  const bool divisible_;
  const std::uint64_t alignment_;
  const std::uint64_t padding_;
  std::uint64_t slabs_made_ = 0;
  std::uint64_t reserved_ = 0;
  std::uint64_t asked_for_ = 0;
  std::atomic<std::uint64_t> awaiting_event_ = 0;
  std::uint64_t awaiting_plugin_ = 0;  // since its last trim
  std::vector<std::unique_ptr<std::array<FreeIndex, tier_count>>> homes_;
  ObjectPool<Block> blocks_;
  std::list<ListedSlab> slabs_;
  Stamps plugin_releases_;  // where streams release memory through the gc table
};

}  // namespace tenon::detail
