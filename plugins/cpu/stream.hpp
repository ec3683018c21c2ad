// Streams and events. Each stream has a thread that runs its commands.
#pragma once

#include "graph.hpp"
#include "queue.hpp"

// Shared by the host and by the commands that complete it or wait for it.
struct tenon_event {
 public:
  void retain() { owners_.fetch_add(1, std::memory_order_relaxed); }
  void release() {
    if (owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  }

  void complete(const tenon_device& device);
  // As query_event and wait_event.
  tenon_status status() const { return status_.load(std::memory_order_acquire); }
  tenon_status wait();
  // Once it is complete.
  std::int64_t time() const { return time_; }

 private:
  std::atomic<int> owners_{1};
  std::atomic<tenon_status> status_{TENON_BUSY};
  std::int64_t time_ = 0;
  std::mutex mutex_;
  std::condition_variable completed_;
};

struct tenon_stream {
 public:
  explicit tenon_stream(tenon_device& device);

  tenon_device& device() const { return device_; }

  void launch(const tenon::cpu::Kernel& kernel, const tenon_launch& launch);
  void launch(const tenon_graph& graph, std::uint64_t correlation);
  void copy(const tenon_copy& copy);
  void release(tenon_buffer* buffer);
  tenon_event* record();
  void wait_for(tenon_event& event);

  // Around the user's own code, which runs on the calling thread while the stream is idle.
  void begin_native(std::uint64_t correlation);
  void end_native();

 private:
  template <typename Make>
  void push_work(std::uint64_t correlation, const Make& make);
  template <typename Action>
  void push_action(const Action& action);
  // Waits for all that is queued.
  tenon_status finish();

  tenon_device& device_;
  std::uint64_t native_correlation_ = 0;
  std::int64_t native_start_ = 0;
  tenon::cpu::Queue queue_;
};
