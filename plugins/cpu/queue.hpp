// A ring of commands from one producer to one worker thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>

struct tenon_device;

namespace tenon::cpu {

// The start of every entry in the ring. Its own data follows.
struct Command {
  void (*run)(const Command& command, tenon_device& device) noexcept;
  std::uint32_t bytes;
};

// Queuing takes no lock and makes no system call, unless the worker sleeps or the ring is full.
// The producer's calls must not overlap.
class Queue {
 public:
  explicit Queue(tenon_device& device);
  // Runs what is still queued.
  ~Queue();

  // Queues a `T`, which derives from Command and is followed by `extra` bytes. `fill` sets both.
  template <typename T, typename Fill>
  void push(std::size_t extra, Fill fill) {
    const std::size_t bytes = (sizeof(T) + extra + line - 1) / line * line;
    if (written_ + bytes > limit_) make_room(bytes);
    T* const command = new (at(written_)) T;
    command->bytes = static_cast<std::uint32_t>(bytes);
    fill(*command);
    written_ += bytes;
    // The worker was the last to touch the lines ahead; taking them back takes long.
    for (std::size_t back = 0; back < bytes; back += line) {
      prefetch_for_writing(at(written_ + 8 * line - back));
    }
    // This pair and the worker's opposite one are in one total order, so no wake-up is lost.
    published_.store(written_);
    if (worker_sleeps_.load()) wake(worker_sleeps_);
    // Since then its processor may have taken the next one again, by reading ahead. A slow producer
    // gets that back in its own time.
    prefetch_for_writing(at(written_));
  }

  // Has an idle worker start at once on what is queued.
  void hurry() { awaited_.store(written_, std::memory_order_relaxed); }

  // Whether all that was queued has run. If so, the caller sees what it wrote.
  bool idle() const { return finished_.load(std::memory_order_acquire) == written_; }

 private:
  static constexpr std::size_t line = 64;
  static constexpr std::size_t capacity = 1 << 20;
  struct alignas(line) Ring {
    std::byte bytes[capacity];
  };

  static void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
    asm("prefetchw (%0)" : : "r"(address));  // the builtin needs a compiler flag to emit this
#else
    __builtin_prefetch(address, 1);
#endif
  }

  // Positions count bytes since the start, and never wrap.
  std::byte* at(std::uint64_t position) const { return ring_->bytes + position % capacity; }

  void make_room(std::size_t bytes);
  void wake(std::atomic<bool>& sleeps);
  void work();
  // Returns the new end of the queue; `position` itself once the queue is closed.
  std::uint64_t await_commands(std::uint64_t position);

  tenon_device& device_;
  const std::unique_ptr<Ring> ring_;

  // The two threads write to separate pairs of cache lines.
  alignas(2 * line) std::uint64_t written_ = 0;
  std::uint64_t limit_ = capacity;  // up to here the ring is known to be free, and does not wrap
  alignas(2 * line) std::atomic<std::uint64_t> published_{0};
  alignas(2 * line) std::atomic<std::uint64_t> awaited_{0};
  alignas(2 * line) std::atomic<std::uint64_t> finished_{0};
  alignas(2 * line) std::atomic<bool> worker_sleeps_{false};
  std::atomic<bool> producer_sleeps_{false};
  bool closed_ = false;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::thread worker_;
};

}  // namespace tenon::cpu
