// Completion callbacks, and the count of the core's threads that use the device. Under its lock.
// A queue with callbacks pending has a thread that waits and runs them, so one that is held up
// delays no other stream's.
#pragma once

#include "runtime/stream/timeline.hpp"

namespace tenon::detail {

class Callbacks {
 public:
  using Function = std::function<void(std::exception_ptr)>;

  explicit Callbacks(Timeline& timeline) : timeline_(timeline) {}

  // Calls `function` once the point is done, after its stream's earlier callbacks. It is moved from
  // only if nothing is thrown.
  void add(Point point, Function&& function);
  // Calls `function` once the stamps are done, waiting for nothing else. After a failure, only
  // closing the device makes sure of that.
  void add(const Stamps& stamps, const std::shared_ptr<std::function<void()>>& function) noexcept;

  // Waits for the callbacks that there are now, unless this thread itself runs callbacks.
  void wait(Lock& lock, const CallbackQueue& queue);
  void wait_for_all(Lock& lock);

  void begin_task() noexcept { ++tasks_; }
  void end_task() noexcept;
  void wait_for_tasks(Lock& lock);

  std::vector<std::function<void()>> take_those_for_close() { return std::move(for_close_); }

  bool shutting_down = false;

 private:
  void add(CallbackQueue& queue, Point point, Function&& function);
  void run(CallbackQueue& queue);

  Timeline& timeline_;
  CallbackQueue ready_;  // for those that wait for no stream
  std::size_t tasks_ = 0;
  std::vector<std::function<void()>> for_close_;
};

// For a user's code that has no caller to throw to: if it throws, the program has lost work. Call
// it without the device's lock.
void call_back(const std::function<void()>& function) noexcept;

// Whether this thread's Tenon calls must not wait for callbacks, or close a device.
bool is_callback_thread() noexcept;
void become_callback_thread() noexcept;

}  // namespace tenon::detail
