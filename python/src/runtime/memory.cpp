#include "runtime/memory.hpp"

#include <pthread.h>

#include <array>
#include <bit>
#include <mutex>
#include <tenon/transfer.hpp>

#include "runtime/devices.hpp"
#include "runtime/errors.hpp"

namespace torch_tenon {
namespace {

// An address is this mark, which no host pointer has, then the slot, then the offset.
constexpr std::uintptr_t mark = std::uintptr_t{1} << 62;
constexpr int offset_bits = 38;
constexpr std::uintptr_t offset_limit = std::uintptr_t{1} << offset_bits;

// A slot is read with no lock, since whoever reads it holds its storage.
class Slots {
 public:
  Slots() {
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
  }

  tenon::Tensor& operator[](std::size_t slot) { return (*pages_[slot / page])[slot % page]; }

  std::size_t take() {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) {
      TORCH_CHECK_WITH(OutOfMemoryError, page_count_ < page, "Tenon out of memory. A process can ",
                       "hold ", page * page, " storages");
      free_.reserve((page_count_ + 1) * page);
      pages_[page_count_] = std::make_unique<Page>();
      for (std::size_t i = page; i-- > 0;) free_.push_back(page_count_ * page + i);
      ++page_count_;
    }
    const std::size_t slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void give_back(std::size_t slot) noexcept {
    (*this)[slot] = {};
    const std::scoped_lock lock(mutex_);
    free_.push_back(slot);
  }

 private:
  static constexpr std::size_t page = 4096;
  using Page = std::array<tenon::Tensor, page>;

  static inline std::mutex mutex_;
  std::array<std::unique_ptr<Page>, page> pages_;
  std::size_t page_count_ = 0;
  std::vector<std::uint32_t> free_;
};

Slots& slots = *new Slots;

std::size_t slot_of(const void* address) {
  return (std::bit_cast<std::uintptr_t>(address) - mark) >> offset_bits;
}

void release(void* address) { slots.give_back(slot_of(address)); }

c10::DataPtr pointer_to(tenon::Tensor memory, std::uint64_t offset) {
  const std::size_t slot = slots.take();
  slots[slot] = std::move(memory);
  void* const address = std::bit_cast<void*>(mark + (slot << offset_bits) + offset);
  return {address, address, release, {device_type, current_device()}};
}

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, {device_type, current_device()}};
    TORCH_CHECK_WITH(OutOfMemoryError, bytes < offset_limit, "Tenon out of memory. ", bytes,
                     " bytes were asked for, and a storage holds less than 256 GiB");
    const tenon::Shape shape{static_cast<std::int64_t>(bytes)};
    return pointer_to(translating([&] { return tenon::empty(stream(), shape, tenon::DType::u8); }),
                      0);
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, std::size_t count) const override {
    if (count == 0) return;
    translating([&] { tenon::copy(stream(), bytes_at(source, count), bytes_at(target, count)); });
  }

  bool initialized() override { return true; }
  // The core knows every stream that uses a tensor.
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  void emptyCache(c10::MempoolId_t) override {
    for (c10::DeviceIndex index = 0; index < max_devices; ++index) {
      if (is_open(index)) translating([&] { device(index).trim(); });
    }
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    using enum tenon::Statistic;
    const auto count = [&](tenon::Statistic statistic) {
      return static_cast<std::int64_t>(device(index).statistic(statistic));
    };
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocated_bytes[0].current = count(live_bytes);
    stats.allocated_bytes[0].peak = count(peak_live_bytes);
    stats.active_bytes = stats.allocated_bytes;
    stats.reserved_bytes[0].current = count(reserved_bytes);
    stats.reserved_bytes[0].peak = count(peak_reserved_bytes);
    stats.num_device_alloc = count(driver_allocations);
    stats.num_sync_all_streams = count(device_syncs);
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  void resetPeakStats(c10::DeviceIndex index) override { device(index).reset_peaks(); }

  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const tenon::Device& chosen = device(index);
    std::uint64_t total = chosen.memory_bytes();
    if (const std::uint64_t limit = chosen.memory_limit(); limit != 0) {
      total = total == 0 ? limit : std::min(total, limit);
    }
    const std::uint64_t unreserved =
        total - std::min(total, chosen.statistic(tenon::Statistic::reserved_bytes));
    return {std::min(unreserved, chosen.free_bytes()), total};
  }
};

}  // namespace

c10::DeviceAllocator& allocator() {
  static Allocator& one = *new Allocator;
  return one;
}

Place place_of(const void* address) {
  const auto bits = std::bit_cast<std::uintptr_t>(address);
  TORCH_CHECK(bits >> 62 == 1, "a tensor on Tenon has no memory: its storage was freed or resized");
  return {slots[slot_of(address)], static_cast<std::int64_t>(bits % offset_limit)};
}

tenon::Tensor bytes_at(const void* address, std::size_t count) {
  const auto [memory, offset] = place_of(address);
  return memory.as_strided(tenon::DType::u8, {static_cast<std::int64_t>(count)}, {1}, offset);
}

c10::Storage new_storage(std::size_t bytes) {
  return {c10::Storage::use_byte_size_t{}, bytes, allocator().allocate(bytes), &allocator(),
          /*resizable=*/true};
}

c10::Storage storage_over(const tenon::Tensor& memory) {
  const std::size_t bytes = memory.byte_count();
  const std::uint64_t offset = memory.storage_offset() * tenon::dtype_bits(memory.dtype()) / 8;
  TORCH_CHECK(offset + bytes < offset_limit, "a storage holds less than 256 GiB");
  return {c10::Storage::use_byte_size_t{}, bytes,
          bytes == 0 ? allocator().allocate(0) : pointer_to(memory, offset), &allocator(),
          /*resizable=*/true};
}

void resize_storage(const c10::Storage& storage, std::size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const OnDevice on(storage.device().index());
  c10::DataPtr larger = allocator().allocate(bytes);
  allocator().copy_data(larger.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(bytes);
}

}  // namespace torch_tenon
