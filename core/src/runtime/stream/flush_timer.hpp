// Starts the work that a plugin has held back, when the program does nothing more to bring that
// about. A device has one such thread, which sleeps for as long as nothing is held.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/stream/timeline.hpp"

namespace tenon::detail {

class FlushTimer {
 public:
  explicit FlushTimer(Timeline& timeline) : timeline_(timeline) {}

  // Under the device's lock, during a turn in which the stream gets a command. It may throw.
  void watch(StreamState& stream) {
    if (!running_) [[unlikely]] {
      start();
    }
    stream.unflushed = true;
  }

  // Without the device's lock.
  void stop() noexcept;

 private:
  void start();
  void work();
  bool flush_all();

  Timeline& timeline_;
  bool running_ = false;  // under the device's lock
  std::thread thread_;

  std::mutex mutex_;  // guards the next two, and is taken after the device's
  std::condition_variable changed_;
  bool started_ = false;
  bool stopped_ = false;
};

}  // namespace tenon::detail
