#include "runtime/pinned.hpp"

#include <pthread.h>

#include <map>
#include <mutex>

#include "runtime/devices.hpp"
#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

struct Block {
  tenon::Tensor bytes;
  bool is_download_target = false;
};

std::mutex mutex;
auto& blocks = *new std::map<const std::byte*, Block>;
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

void release(void* address) {
  tenon::Tensor last;  // dropped after the lock
  const std::scoped_lock lock(mutex);
  last = std::move(blocks.extract(static_cast<const std::byte*>(address)).mapped().bytes);
}

// Under the mutex. The block that holds the address, and the offset in it; or null.
std::pair<Block*, std::int64_t> find_block(const void* address) {
  const auto* const first = static_cast<const std::byte*>(address);
  const auto after = blocks.upper_bound(first);
  if (after == blocks.begin()) return {};
  auto& [start, block] = *std::prev(after);
  return {first - start < block.bytes.element_count() ? &block : nullptr, first - start};
}

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    return translating([&]() -> c10::DataPtr {
      const tenon::Tensor block =
          tenon::empty_pinned(device(), {static_cast<std::int64_t>(bytes)}, tenon::DType::u8);
      std::byte* const address = block.write<std::byte>().data();
      const std::scoped_lock lock(mutex);
      blocks.emplace(address, Block{block});
      return {address, address, release, c10::kCPU};
    });
  }
  void copy_data(void* target, const void* source, std::size_t count) const override {
    default_copy_data(target, source, count);
  }

  // The core reuses a block only after its copies.
  bool record_event(void*, void*, c10::Stream) override { return true; }
  void empty_cache() override {
    if (is_open(-1)) translating([] { device().trim(); });
  }
  at::HostStats get_stats() override {
    at::HostStats stats;
    stats.active_bytes.current = device().statistic(tenon::Statistic::pinned_live_bytes);
    stats.allocated_bytes.current = device().statistic(tenon::Statistic::pinned_reserved_bytes);
    return stats;
  }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

}  // namespace

at::HostAllocator& pinned_allocator() {
  static PinnedAllocator& one = *new PinnedAllocator;
  return one;
}

tenon::Tensor pinned_bytes(const void* address, std::size_t count) {
  const std::scoped_lock lock(mutex);
  const auto [block, begin] = find_block(address);
  const std::int64_t end = begin + static_cast<std::int64_t>(count);
  if (block == nullptr || end > block->bytes.element_count()) return {};
  return block->bytes.slice(0, begin, end);
}

void note_download(const void* address) {
  const std::scoped_lock lock(mutex);
  if (Block* const block = find_block(address).first) block->is_download_target = true;
}

void await_downloads(const void* address) {
  std::unique_lock lock(mutex);
  const Block* const block = find_block(address).first;
  if (block == nullptr || !block->is_download_target) return;
  const tenon::Tensor bytes = block->bytes;
  lock.unlock();
  bytes.write<std::byte>();  // forgets what has been thrown, since the host may have written it
  bytes.read<std::byte>();
}

}  // namespace torch_tenon
