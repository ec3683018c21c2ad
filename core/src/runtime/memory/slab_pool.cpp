#include "runtime/memory/slab_pool.hpp"

#include "support/log.hpp"

namespace tenon::detail {

SlabPool::SlabPool(Timeline& timeline, bool pinned)
    : timeline_(timeline),
      driver_(timeline.driver()),
      pinned_(pinned),
      divisible_(pinned || driver_.has(TENON_TRAIT_DIVISIBLE_BUFFERS)),
      alignment_(pinned ? 64 : std::bit_ceil(std::max(driver_.info.alignment, 64U))),
      padding_(pinned ? 0 : driver_.info.tail_padding) {}

std::uint64_t SlabPool::slab_size(std::uint64_t size) const noexcept {
  static constexpr std::array<std::uint64_t, tier_count> usual{2U << 20, 16U << 20, 0, 0};
  if (!divisible_) return size;
  std::uint64_t slab = usual[tier_of(size)];
  if (!pinned_ && driver_.info.memory_bytes != 0) {
    slab = std::min(slab, std::bit_floor(driver_.info.memory_bytes / 16));
  }
  if (driver_.info.max_allocation_bytes != 0) {
    slab = std::min(slab, std::bit_floor(driver_.info.max_allocation_bytes));
  }
  return std::max(slab, size);
}

void SlabPool::add_homes(Slot home) {
  while (homes_.size() <= home) {
    homes_.push_back(std::make_unique<std::array<FreeIndex, tier_count>>());
  }
}

Block* SlabPool::add_slab(Lock& lock, std::uint64_t bytes, FreeIndex* index, StreamState* stream) {
  Driver::Allocation memory;
  asked_for_ += bytes;
  try {
    lock.without([&] {
      memory = driver_.allocate(pinned_, bytes, stream != nullptr ? stream->handle : nullptr);
    });
  } catch (...) {
    asked_for_ -= bytes;
    throw;
  }
  asked_for_ -= bytes;
  slabs_.push_front({{memory, bytes, pinned_, index, ++slabs_made_}});
  slabs_.front().place = slabs_.begin();
  reserved_ += bytes;
  Block* const block = blocks_.take();
  *block = {.slab = &slabs_.front(), .bytes = bytes};
  // Memory from the plugin's collector is ready only at this point of the stream.
  if (stream != nullptr) block->stamps.of(stream->slot).used = timeline_.advance(*stream);
  return block;
}

// A chore. Returns false if the buffer is still ours. It gives up rather than wait for a stream.
bool SlabPool::release_through_plugin(const Slab& slab, const Stamps& stamps) noexcept try {
  Lock lock(timeline_.guard());
  std::vector<Point> pending;
  stamps.for_each([&](const Stamp& stamp) {
    if (!timeline_.is_done({stamp.slot, stamp.used})) pending.push_back({stamp.slot, stamp.used});
  });
  const auto is_busy = [&](Point point) { return Turn::is_taken(timeline_.stream(point.slot)); };
  if (!driver_.usable() || std::ranges::any_of(pending, is_busy)) return false;
  // A stream that already follows every use can release at no cost to itself.
  const auto last_user = std::ranges::find_if(pending, [&](Point point) {
    const StreamState& stream = timeline_.stream(point.slot);
    return !stream.dropped && timeline_.is_known(stream, stamps);
  });
  StreamState& stream =
      last_user != pending.end() ? timeline_.stream(last_user->slot) : timeline_.housekeeping(lock);
  Turn turn(timeline_, lock, stream, std::try_to_lock);
  if (!turn) return false;
  timeline_.follow(turn, pending);
  lock.without([&] { driver_.release(stream.handle, slab.memory.buffer, slab.bytes); });
  awaiting_event_ -= slab.bytes;
  awaiting_plugin_ += slab.bytes;
  plugin_releases_.of(stream.slot).used = timeline_.advance(stream);
  return true;
} catch (const std::exception& error) {
  log(LogLevel::debug, error.what());
  return false;
}

void SlabPool::release_after_event(const Slab& slab, Stamps stamps) {
  timeline_.release_after(std::move(stamps), [this, slab] {
    driver_.deallocate(slab.memory.buffer, slab.pinned, slab.bytes);
    awaiting_event_ -= slab.bytes;
  });
}

void SlabPool::release(Block* block) noexcept {
  const Slab slab = *block->slab;
  Stamps stamps = std::move(block->stamps);
  slabs_.erase(static_cast<ListedSlab*>(block->slab)->place);
  blocks_.give(block);
  reserved_ -= slab.bytes;
  awaiting_event_ += slab.bytes;
  if (pinned_ || !driver_.gc) return release_after_event(slab, std::move(stamps));
  timeline_.guard().defer([this, slab, stamps] {
    if (release_through_plugin(slab, stamps)) return;
    const Lock lock(timeline_.guard());
    release_after_event(slab, stamps);
  });
}

void SlabPool::release_free_slabs(FreeIndex& index) {
  std::vector<Block*> whole;
  index.find(0, [&](Block& block) {
    if (block.is_whole_slab()) whole.push_back(&block);
    return false;
  });
  for (Block* const block : whole) {
    index.remove(block);
    release(block);
  }
}

void SlabPool::release_free_slabs() {
  for (const auto& home : homes_) {
    for (FreeIndex& index : *home) release_free_slabs(index);
  }
}

void SlabPool::finish_releases(Lock& lock) {
  timeline_.finish_releases(lock);
  if (pinned_ || !driver_.gc) return;
  const std::uint64_t covered = awaiting_plugin_;
  timeline_.wait_on_host(lock, plugin_releases_, true, hooks::WaitCause::memory);
  lock.without([&] { driver_.check(driver_.gc->trim(driver_.device), "trimming memory"); });
  awaiting_plugin_ -= std::min(covered, awaiting_plugin_);
}

std::uint64_t SlabPool::largest_free_block() const {
  std::uint64_t largest = 0;
  for (const auto& home : homes_) {
    for (const FreeIndex& index : *home) {
      index.find(0, [&](const Block& block) {
        largest = std::max(largest, block.bytes);
        return false;
      });
    }
  }
  return largest;
}

void SlabPool::close() noexcept {
  for (const Slab& slab : slabs_) {
    timeline_.guard().defer(
        [this, slab] { driver_.deallocate(slab.memory.buffer, pinned_, slab.bytes); });
  }
  slabs_.clear();
  homes_.clear();
  reserved_ = 0;
}

}  // namespace tenon::detail
