#include "runtime/memory/pinned_allocator.hpp"

namespace tenon::detail {

Block* PinnedAllocator::allocate(Lock& lock, std::uint64_t bytes) {
  const std::uint64_t size = pool_.block_size(bytes);
  FreeIndex& index = pool_.index(0, tier_of(size));
  const auto fit = [&] { return index.find(size, [](const Block&) { return true; }); };
  Block* block = fit();
  if (block == nullptr) {
    timeline_.poll();
    recycle_finished();
    // This is what holds back a host that uploads faster than the device takes the data.
    while ((block = fit()) == nullptr && in_flight_bytes_ >= cache_limit) wait_for_oldest(lock);
  }
  if (block != nullptr) {
    index.remove(block);
  } else {
    try {
      block = pool_.add_slab(lock, pool_.slab_size(size), &index);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      trim(lock);
      block = pool_.add_slab(lock, size, &index);
    }
  }
  pool_.split(block, size);
  live += block->bytes;
  return block;
}

void PinnedAllocator::free(Block* block) noexcept {
  live -= block->bytes;
  if (block->is_whole_slab() && block->bytes > cache_limit) return pool_.release(block);
  if (!timeline_.first_pending(block->stamps)) return recycle(block);
  // Otherwise small blocks would pile up, each with its record, until their slab was used up.
  while (!in_flight_.empty() && !timeline_.first_pending(in_flight_.front()->stamps)) {
    in_flight_bytes_ -= in_flight_.front()->bytes;
    recycle(in_flight_.front());
    in_flight_.pop_front();
  }
  in_flight_.push_back(block);
  in_flight_bytes_ += block->bytes;
}

void PinnedAllocator::recycle(Block* block) {
  block->stamps.clear();
  Slab* const slab = block->slab;
  pool_.cache(block);
  if (reserved() - live - in_flight_bytes_ <= cache_limit) return;
  Block* const whole =
      slab->index->find(slab->bytes, [](const Block& each) { return each.is_whole_slab(); });
  if (whole == nullptr) return;
  slab->index->remove(whole);
  pool_.release(whole);
}

void PinnedAllocator::recycle_finished() {
  std::erase_if(in_flight_, [&](Block* block) {
    if (timeline_.first_pending(block->stamps)) return false;
    in_flight_bytes_ -= block->bytes;
    recycle(block);
    return true;
  });
}

void PinnedAllocator::wait_for_oldest(Lock& lock) {
  timeline_.wait_on_host(lock, in_flight_.front()->stamps, true, hooks::WaitCause::staging);
  recycle_finished();
}

void PinnedAllocator::trim(Lock& lock) {
  for (std::size_t left = in_flight_.size(); left > 0 && !in_flight_.empty(); --left) {
    wait_for_oldest(lock);
  }
  pool_.release_free_slabs();
  pool_.finish_releases(lock);
}

void PinnedAllocator::close() noexcept {
  in_flight_.clear();
  pool_.close();
}

}  // namespace tenon::detail
