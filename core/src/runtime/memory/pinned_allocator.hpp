// Pinned host memory. Under the device's lock.
//
// The host writes a new pinned tensor first, and would have to wait for any stamps that it
// inherited. So a dropped block is reused only once its copies have finished.
#pragma once

#include <deque>

#include "runtime/memory/slab_pool.hpp"

namespace tenon::detail {

class PinnedAllocator {
 public:
  // Pinned memory that no tensor holds is given back, or waited for, past this much.
  static constexpr std::uint64_t cache_limit = 64U << 20;

  explicit PinnedAllocator(Timeline& timeline) : timeline_(timeline), pool_(timeline, true) {}

  Block* allocate(Lock& lock, std::uint64_t bytes);
  void free(Block* block) noexcept;

  void trim(Lock& lock);
  void close() noexcept;
  std::uint64_t reserved() const noexcept { return pool_.reserved(); }

  std::uint64_t live = 0;

 private:
  void recycle(Block* block);
  void recycle_finished();
  void wait_for_oldest(Lock& lock);

  Timeline& timeline_;
  SlabPool pool_;
  std::deque<Block*> in_flight_;  // dropped while a copy used them, oldest first
  std::uint64_t in_flight_bytes_ = 0;
};

}  // namespace tenon::detail
