// Hearing of each command that a device has finished, as a framework's profiler needs to.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "tenon/device.hpp"

namespace tenon {

namespace detail {
class SubscriptionState;
}

// A kernel, a copy, a user's kernel or a graph. Times are on the host's CLOCK_BOOTTIME.
struct FinishedCommand {
  std::string name;  // of the program's call, such as "linear"
  std::string stream;
  std::thread::id thread;  // that queued it
  std::chrono::nanoseconds queued{};
  // Both are empty if the device could not time it.
  std::optional<std::chrono::nanoseconds> start{};
  std::optional<std::chrono::nanoseconds> end{};
};

// A shared handle. Dropping the last one flushes, and ends the subscription.
class TENON_API Subscription {
 public:
  // Called one call at a time, in each stream's order, on a thread of Tenon's or in `flush`. It may
  // call Tenon, but not make, flush or end a subscription.
  using Function = std::function<void(const FinishedCommand&)>;

  Subscription() = default;
  // For the commands that any thread queues on the device from now on.
  Subscription(const Device& device, Function function);
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // Waits for the commands queued so far, and returns when the function has been given them all.
  void flush() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::SubscriptionState> state_;
};

}  // namespace tenon
