// Free blocks by size: a two-level segregated fit, with all its metadata on the host.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "driver/driver.hpp"
#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

class FreeIndex;

// One allocation from the plugin.
struct Slab {
  Driver::Allocation memory;
  std::uint64_t bytes;
  bool pinned;
  FreeIndex* index;      // where its free blocks are listed; null if it is not cached
  std::uint64_t number;  // from 1, and never used again, as a buffer's handle may be
};

// A piece of a slab. Its stamps outlast its owners.
struct alignas(64) Block {
  Slab* slab;
  std::uint64_t offset;
  std::uint64_t bytes;
  Block* before;  // neighbours in the slab
  Block* after;
  Block* previous;  // neighbours in its free list
  Block* next;
  bool free;
  Stamps stamps;

  bool is_whole_slab() const noexcept { return before == nullptr && after == nullptr; }
};

class FreeIndex {
 public:
  void insert(Block* block) noexcept {
    const unsigned list = list_of(block->bytes);
    block->free = true;
    block->previous = nullptr;
    block->next = heads_[list];
    if (block->next != nullptr) block->next->previous = block;
    heads_[list] = block;
    lists_in_use_[list / splits] |= 1U << (list % splits);
    levels_in_use_ |= std::uint64_t{1} << (list / splits);
  }

  void remove(Block* block) noexcept {
    block->free = false;
    if (block->next != nullptr) block->next->previous = block->previous;
    if (block->previous != nullptr) {
      block->previous->next = block->next;
      return;
    }
    const unsigned list = list_of(block->bytes);
    heads_[list] = block->next;
    if (block->next != nullptr) return;
    const unsigned level = list / splits;
    lists_in_use_[level] &= ~(1U << (list % splits));
    if (lists_in_use_[level] == 0) levels_in_use_ &= ~(std::uint64_t{1} << level);
  }

  // In constant time, a block of at least `bytes` and nearly the smallest. It may miss one that is
  // less than a sixteenth larger.
  Block* quick_fit(std::uint64_t bytes) const noexcept {
    const unsigned list = list_of(bytes);
    if (Block* const head = heads_[list]; head != nullptr && head->bytes >= bytes) return head;
    const unsigned larger = next_list(list + 1);
    return larger == none ? nullptr : heads_[larger];
  }

  // The first block of at least `bytes`, roughly by size, that `accept` takes.
  template <typename Accept>
  Block* find(std::uint64_t bytes, Accept&& accept) const {
    for (unsigned list = next_list(list_of(bytes)); list != none; list = next_list(list + 1)) {
      for (Block* block = heads_[list]; block != nullptr; block = block->next) {
        if (block->bytes >= bytes && accept(*block)) return block;
      }
    }
    return nullptr;
  }

 private:
  // A level for each power of two, in 16 lists. Sizes are below 2^62.
  static constexpr unsigned levels = 64;
  static constexpr unsigned splits = 16;
  static constexpr unsigned none = levels * splits;

  static unsigned list_of(std::uint64_t bytes) noexcept {
    const auto level = static_cast<unsigned>(63 - std::countl_zero(bytes | splits));
    return level * splits + static_cast<unsigned>(bytes >> (level - 4)) % splits;
  }

  // The first list from `list` on that has a block.
  unsigned next_list(unsigned list) const noexcept {
    unsigned level = list / splits;
    std::uint32_t lists = lists_in_use_[level] & (~0U << (list % splits));
    if (lists == 0) {
      const std::uint64_t above = levels_in_use_ & (~std::uint64_t{1} << level);
      if (above == 0) return none;
      level = static_cast<unsigned>(std::countr_zero(above));
      lists = lists_in_use_[level];
    }
    return level * splits + static_cast<unsigned>(std::countr_zero(lists));
  }

  std::uint64_t levels_in_use_ = 0;
  std::array<std::uint32_t, levels> lists_in_use_{};
  std::array<Block*, none> heads_{};
};

}  // namespace tenon::detail
