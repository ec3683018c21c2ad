// The clock of the timer that flushes held-back work. While this exists, time passes only in
// `tick`. Link tenon_rings.
#pragma once

#include <condition_variable>
#include <mutex>

#include "rings/attach.hpp"

namespace tenon::testing {

class FlushClock {
 public:
  FlushClock() {
    const std::scoped_lock lock(mutex_);
    sleeps_ = ticks_ = 0;
    detail::replace_flush_clock(sleep);
  }
  FlushClock(const FlushClock&) = delete;
  FlushClock& operator=(const FlushClock&) = delete;
  ~FlushClock() {
    detail::replace_flush_clock(nullptr);
    run_freely();
  }

  // Waits until the timer sleeps, and ends that sleep.
  void tick() const {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [] { return sleeps_ > ticks_; });
    ++ticks_;
    changed_.notify_all();
  }

  // A device cannot close while its timer is held.
  void run_freely() const {
    const std::scoped_lock lock(mutex_);
    ticks_ = INT32_MAX;
    changed_.notify_all();
  }

  // How often the timer has begun to count.
  int sleeps() const {
    const std::scoped_lock lock(mutex_);
    return sleeps_;
  }

 private:
  static void sleep(std::chrono::nanoseconds) {
    std::unique_lock lock(mutex_);
    const int own = ++sleeps_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return ticks_ >= own; });
  }

  static inline std::mutex mutex_;
  static inline std::condition_variable changed_;
  static inline int sleeps_ = 0, ticks_ = 0;
};

}  // namespace tenon::testing
