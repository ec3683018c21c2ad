// Telling the program of each command that has finished. Call these without the device's lock.
#pragma once

#include <deque>
#include <list>

#include "runtime/stream/timeline.hpp"
#include "runtime/timing/device_timer.hpp"
#include "tenon/subscription.hpp"

namespace tenon::detail {

class Subscribers {
 public:
  struct Subscriber {
    Subscription::Function function;
    std::uint64_t first = 0;  // the serial number of its first command
  };

  Subscribers(Timeline& timeline, DeviceTimer& timer) : timeline_(timeline), timer_(timer) {}

  // For `submit`. A command's correlation is the recording's if it has one, and 0 if no one cares.
  std::uint64_t correlation(std::uint64_t recorded) noexcept {
    if (recorded != 0 || !active_.load(std::memory_order_relaxed)) [[likely]] {
      return recorded;
    }
    return DeviceTimer::unrecorded | ++correlations_;
  }
  void issued(const StreamState& stream, Tick tick, std::string_view name,
              std::uint64_t correlation) {
    if (active_.load(std::memory_order_relaxed)) note(stream, tick, name, correlation);
  }

  // These throw inside a subscriber's function.
  void add(Subscriber& subscriber);
  void remove(Subscriber& subscriber);
  // Tells of what has finished; with `wait`, of all that has been issued.
  void deliver(bool wait);

  // Once the streams have finished.
  void close() noexcept;

 private:
  struct Pending {
    std::uint64_t serial;
    Tick tick;
    std::uint64_t correlation;
    FinishedCommand command;
  };

  void note(const StreamState& stream, Tick tick, std::string_view name, std::uint64_t correlation);
  std::unique_lock<std::mutex> take_turn();
  Clock progress(bool wait);

  Timeline& timeline_;
  DeviceTimer& timer_;
  std::atomic<bool> active_ = false;
  std::atomic<std::uint64_t> correlations_ = 0;

  std::mutex delivery_mutex_;  // held while functions are called; guards the list
  std::atomic<std::thread::id> deliverer_;
  std::vector<Subscriber*> subscribers_;

  std::mutex pending_mutex_;
  std::uint64_t serial_ = 0;
  std::map<Slot, std::deque<Pending>> pending_;
};

}  // namespace tenon::detail
