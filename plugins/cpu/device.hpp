// The CPU as a device: its memory, its profiler records, and whether it still works.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

#include "tenon/hal/plugin.h"
#include "tenon/hal/profiler.h"

struct tenon_buffer {
  enum class Origin : std::uint8_t { heap, mapping, adopted };

  std::byte* data;
  std::uint64_t bytes;
  Origin origin;
  bool pinned;
};

namespace tenon::cpu {

tenon_device_info describe_host();
// What the kernel could give this process without swapping.
std::uint64_t available_bytes();

inline std::byte* address_of(tenon_buffer* buffer) { return buffer->data; }

// When commands ran. Any thread may call.
class Recorder {
 public:
  void set_recording(bool on) { recording_.store(on, std::memory_order_relaxed); }
  bool recording() const { return recording_.load(std::memory_order_relaxed); }

  void add(std::uint64_t correlation, std::uint32_t node, std::int64_t start,
           std::int64_t end) noexcept;
  // Returns how many records were dropped since the last call.
  std::uint64_t collect(tenon_record_sink sink, void* user);

 private:
  struct Record {
    std::uint64_t correlation;
    std::uint32_t node;
    std::int64_t start, end;
  };

  std::atomic<bool> recording_{false};
  alignas(64) std::mutex mutex_;
  std::vector<Record> records_;
  std::uint64_t dropped_ = 0;
  std::vector<Record> collected_;  // `collect`'s own; it swaps the two to reuse their memory
};

}  // namespace tenon::cpu

struct tenon_device {
  // Throws hal::Failure (TENON_OUT_OF_MEMORY).
  tenon_buffer* allocate(std::uint64_t bytes, bool pinned);
  void deallocate(tenon_buffer* buffer) noexcept;

  std::atomic<bool> lost{false};
  tenon::cpu::Recorder recorder;
  alignas(64) std::atomic<std::uint64_t> reserved_bytes{0};  // of device memory
};
