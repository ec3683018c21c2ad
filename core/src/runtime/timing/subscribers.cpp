#include "runtime/timing/subscribers.hpp"

#include "runtime/stream/callbacks.hpp"
#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {

void Subscribers::note(const StreamState& stream, Tick tick, std::string_view name,
                       std::uint64_t correlation) {
  const std::scoped_lock lock(pending_mutex_);
  if (!active_) return;
  pending_[stream.slot].push_back(
      {++serial_, tick, correlation,
       FinishedCommand{.name = std::string(name),
                       .stream = stream.name,
                       .thread = std::this_thread::get_id(),
                       .queued = std::chrono::nanoseconds(rings::boot_time())}});
}

std::unique_lock<std::mutex> Subscribers::take_turn() {
  if (deliverer_ == std::this_thread::get_id()) {
    fail(ErrorCode::invalid_state,
         "a subscription cannot be made, flushed or ended from inside a subscriber's function");
  }
  return std::unique_lock(delivery_mutex_);
}

void Subscribers::add(Subscriber& subscriber) {
  const auto turn = take_turn();
  timeline_.driver().require_usable();
  timer_.keep_times(true);
  subscribers_.push_back(&subscriber);
  const std::scoped_lock lock(pending_mutex_);
  subscriber.first = serial_ + 1;
  active_ = true;
}

void Subscribers::remove(Subscriber& subscriber) {
  const auto turn = take_turn();
  if (std::erase(subscribers_, &subscriber) == 0 || !subscribers_.empty()) return;
  timer_.keep_times(false);
  const std::scoped_lock lock(pending_mutex_);
  active_ = false;
  pending_.clear();
}

// How far each stream has run.
Clock Subscribers::progress(bool wait) {
  std::vector<Point> ends;
  {
    const std::scoped_lock lock(pending_mutex_);
    for (const auto& [slot, commands] : pending_) {
      if (!commands.empty()) ends.push_back({slot, commands.back().tick});
    }
  }
  Lock lock(timeline_.guard());
  timeline_.driver().require_usable();
  timeline_.poll();
  for (const Point end : ends) {
    if (wait) timeline_.wait_on_host(lock, end);
    if (!timeline_.is_done(end)) timeline_.record_soon(timeline_.stream(end.slot));
  }
  Clock done;
  for (const auto& stream : timeline_.streams()) done.push_back(stream->done);
  return done;
}

void Subscribers::deliver(bool wait) {
  const auto turn = take_turn();
  if (subscribers_.empty()) return;
  const Clock done = progress(wait);
  timer_.collect();
  std::vector<Pending> finished;
  {
    const std::scoped_lock lock(pending_mutex_);
    for (auto& [slot, commands] : pending_) {
      for (; !commands.empty() && slot < done.size() && commands.front().tick <= done[slot];
           commands.pop_front()) {
        finished.push_back(std::move(commands.front()));
      }
    }
  }
  std::ranges::sort(finished, {}, &Pending::serial);
  deliverer_ = std::this_thread::get_id();
  for (Pending& each : finished) {
    if (exiting && !wait) break;
    if (const auto times = timer_.take_times(each.correlation)) {
      each.command.start = std::chrono::nanoseconds(times->start);
      each.command.end = std::chrono::nanoseconds(times->end);
    }
    for (const Subscriber* subscriber : subscribers_) {
      if (each.serial >= subscriber->first) call_back([&] { subscriber->function(each.command); });
    }
  }
  deliverer_ = std::thread::id{};
}

void Subscribers::close() noexcept {
  try {
    deliver(false);
  } catch (const std::exception& error) {
    log(LogLevel::debug, error.what());  // the device is lost, and its commands did not finish
  }
  const std::scoped_lock turn(delivery_mutex_);
  subscribers_.clear();
  timer_.keep_times(false);
}

}  // namespace tenon::detail
