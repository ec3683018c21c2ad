#include "runtime/memory/device_allocator.hpp"

#include "support/fail.hpp"

namespace tenon::detail {
namespace {

Block* taken(Block* block) {
  if (block != nullptr) block->slab->index->remove(block);
  return block;
}

}  // namespace

Block* DeviceAllocator::reuse_own(StreamState& stream, std::uint64_t size) {
  constexpr int most_tried = 8;
  Block* first = nullptr;
  Block* ready = nullptr;
  int tried = 0;
  pool_.index(stream.slot, tier_of(size)).find(size, [&](Block& block) {
    if (!suits(block, size)) return true;
    block.stamps.drop_if(
        [&](const Stamp& stamp) { return timeline_.is_done({stamp.slot, stamp.used}); });
    if (first == nullptr) first = &block;
    if (timeline_.is_known(stream, block.stamps)) ready = &block;
    return ready != nullptr || ++tried == most_tried;
  });
  // A wait is better than more memory: growing would have no bound while the host runs ahead.
  return taken(ready != nullptr ? ready : first);
}

Block* DeviceAllocator::reuse_idle_slab(StreamState& stream, std::uint64_t size) {
  const std::size_t tier = tier_of(size);
  for (Slot home = 0; home < pool_.home_count(); ++home) {
    Block* const block = taken(pool_.index(home, tier).find(size, [&](const Block& candidate) {
      return candidate.is_whole_slab() && suits(candidate, size) &&
             timeline_.is_known(stream, candidate.stamps);
    }));
    if (block != nullptr) {
      block->slab->index = &pool_.index(stream.slot, tier);
      return block;
    }
  }
  return nullptr;
}

Block* DeviceAllocator::reuse_any(std::size_t tier, std::uint64_t size) {
  for (Slot home = 0; home < pool_.home_count(); ++home) {
    Block* const block =
        pool_.index(home, tier).find(size, [&](const Block& each) { return suits(each, size); });
    if (block != nullptr) return taken(block);
  }
  return nullptr;
}

Block* DeviceAllocator::grow(Lock& lock, StreamState& stream, std::uint64_t slab_bytes,
                             std::uint64_t size, std::string& refusal) {
  lock.do_chores();  // they may give memory back
  if (limit != 0 && reserved() + pool_.in_transit() + slab_bytes > limit) return nullptr;
  try {
    // An allocation never waits for a stream: while that is busy, the plain call serves.
    std::optional<Turn> turn;
    if (plugin_gc_ && timeline_.driver().gc)
      turn.emplace(timeline_, lock, stream, std::try_to_lock);
    Block* const block = pool_.add_slab(
        lock, slab_bytes, plugin_gc_ ? nullptr : &pool_.index(stream.slot, tier_of(size)),
        turn && *turn ? &stream : nullptr);
    peak_reserved = std::max(peak_reserved, reserved());
    return block;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    refusal = error.what();
    return nullptr;
  }
}

Block* DeviceAllocator::search(Lock& lock, StreamState& stream, std::uint64_t size) {
  const tenon_device_info& info = timeline_.driver().info;
  if (info.max_allocation_bytes != 0 && size > info.max_allocation_bytes) {
    throw_out_of_memory(lock, size,
                        concat("its largest allocation is ", Bytes{info.max_allocation_bytes}));
  }
  if ((limit != 0 && size > limit) || (info.memory_bytes != 0 && size > info.memory_bytes)) {
    throw_out_of_memory(lock, size, {});
  }
  const std::size_t tier = tier_of(size);
  Block* block = reuse_own(stream, size);
  if (block != nullptr) return block;

  timeline_.poll();
  if (block = reuse_idle_slab(stream, size); block != nullptr) return block;
  // Large slabs that are too small give way to the new one, which can do their work too.
  if (tier >= 2 && pool_.divisible()) pool_.release_free_slabs(pool_.index(stream.slot, tier));

  std::string refusal;
  const std::uint64_t usual = plugin_gc_ ? size : pool_.slab_size(size);
  const bool usual_is_modest = limit == 0 || usual <= limit / 8;
  block = grow(lock, stream, usual_is_modest ? usual : size, size, refusal);
  if (block == nullptr) block = reuse_any(tier, size);
  // Other threads may free, or take, memory while this one waits.
  for (int tries = 0; block == nullptr; ++tries) {
    const bool waited = tries > 0 && loans_.wait(lock);
    if (tries >= 3 && !waited) throw_out_of_memory(lock, size, refusal);
    trim(lock);
    block = grow(lock, stream, size, size, refusal);
    for (std::size_t other = 0; block == nullptr && other < tier_count; ++other) {
      block = reuse_any(other, size);
    }
  }
  return block;
}

void DeviceAllocator::trim(Lock& lock) {
  pool_.release_free_slabs();
  hooks::trimmed(timeline_.driver().trace, live, reserved());
  pool_.finish_releases(lock);
}

void DeviceAllocator::throw_out_of_memory(Lock& lock, std::uint64_t size,
                                          const std::string& refusal) const {
  const Driver& driver = timeline_.driver();
  std::uint64_t held = 0;
  const bool knows_held =
      driver.gc && lock.without([&] { return driver.gc->usage(driver.device, &held); }) == TENON_OK;
  fail(ErrorCode::out_of_memory, driver.name, " is out of memory: requested ", Bytes{size},
       ", limit ", Bytes{limit != 0 ? limit : driver.info.memory_bytes}, ", live ", Bytes{live},
       ", cached ", Bytes{reserved() - live}, ", largest free block ",
       Bytes{pool_.largest_free_block()},
       knows_held ? concat(", held by the plugin ", Bytes{held}) : "",
       refusal.empty() ? "" : concat(" (", refusal, ")"), ". Drop tensors or use smaller ones",
       limit != 0 ? ", or raise TENON_MEMORY_LIMIT" : "");
}

}  // namespace tenon::detail
