// The Subscription handle, and its thread.
#include "tenon/subscription.hpp"

#include "runtime/device/device_state.hpp"
#include "support/log.hpp"

namespace tenon {
namespace detail {

class SubscriptionState {
 public:
  SubscriptionState(const Device& device, Subscription::Function function)
      : device_(Access::pointer(device)), subscriber_{std::move(function)} {
    state_of(device).subscribers.add(subscriber_);
    try {
      thread_ = start_thread([this] { work(); });
    } catch (...) {
      device_->subscribers.remove(subscriber_);
      throw;
    }
  }
  SubscriptionState(const SubscriptionState&) = delete;
  SubscriptionState& operator=(const SubscriptionState&) = delete;

  // Gives false if it must be left alone, as in a forked child.
  bool end() noexcept try {
    if (device_->driver.abandoned()) return false;
    deliver(true);
    device_->subscribers.remove(subscriber_);
    ended_.set_value();
    thread_.join();
    return true;
  } catch (const std::exception& error) {
    log(LogLevel::error, error.what());
    return false;
  }

  void flush() const {
    device_->driver.require_usable();
    device_->subscribers.deliver(true);
  }

 private:
  // A lost device's commands never finish, and the program's own calls tell it so.
  void deliver(bool wait) const {
    try {
      device_->subscribers.deliver(wait);
    } catch (const Error& error) {
      log(LogLevel::debug, error.what());
    }
  }

  void work() const {
    constexpr std::chrono::milliseconds period{5};
    while (has_ended_.wait_for(period) != std::future_status::ready && !exiting) {
      ++driver_callers;
      if (!exiting) deliver(false);
      --driver_callers;
    }
  }

  const std::shared_ptr<DeviceState> device_;
  Subscribers::Subscriber subscriber_;
  std::promise<void> ended_;
  const std::future<void> has_ended_ = ended_.get_future();
  std::thread thread_;
};

}  // namespace detail

Subscription::Subscription(const Device& device, Function function) {
  if (!function) detail::refuse("a Subscription needs a function");
  state_ = {new detail::SubscriptionState(device, std::move(function)),
            [](detail::SubscriptionState* state) {
              if (state->end()) delete state;
            }};
}

void Subscription::flush() const { detail::Access::state(*this, "Subscription").flush(); }

}  // namespace tenon
