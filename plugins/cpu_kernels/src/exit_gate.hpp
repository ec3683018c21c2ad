// Streams go on working while the process exits. A gate keeps their threads out of a library that
// the exit tears down.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tenon::cpu {

class ExitGate {
 public:
  // If it is true, the library stays usable for as long as it exists.
  class Pass {
   public:
    explicit Pass(ExitGate& gate) : gate_(gate) {
      ++passes_of_thread_;
      ++gate_.inside_;
      is_valid_ = !gate_.is_closed_;
      if (!is_valid_) leave();
    }
    ~Pass() {
      if (is_valid_) leave();
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;

    explicit operator bool() const { return is_valid_; }

   private:
    void leave() {
      --gate_.inside_;
      --passes_of_thread_;
    }

    ExitGate& gate_;
    bool is_valid_ = false;
  };

  // Waits for the threads that are inside, unless it is one of them that ends the process.
  void close() {
    is_closed_ = true;
    while (passes_of_thread_ == 0 && inside_ != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  // For a forked child, which lacks the other threads. Says whether one was inside.
  bool forget_threads() { return inside_.exchange(0) != 0; }

 private:
  static inline thread_local int passes_of_thread_ = 0;
  std::atomic<bool> is_closed_{false};
  std::atomic<int> inside_{0};
};

}  // namespace tenon::cpu
