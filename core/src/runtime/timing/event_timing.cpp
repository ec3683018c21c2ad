#include "runtime/timing/event_timing.hpp"

#include <algorithm>
#include <utility>

#include "rings/ring_format.hpp"

namespace tenon::detail {
namespace {

// Timed events give intervals but no clock reading. A command starts no earlier than its launch,
// nor than the end of the one before it plus the interval between them. Counting intervals a little
// short keeps that estimate from ever running ahead, on a clock up to 500 ppm fast.
std::int64_t shortened(std::int64_t interval) { return interval - interval / 2000; }

// A stream that has been idle for this long may have ended, and is forgotten.
constexpr std::int64_t memory_span = 10'000'000'000;

// Where `elapsed_time` always takes longer, no launch calls it.
constexpr std::int64_t quick_reading = 100'000;

}  // namespace

EventTiming::EventTiming(const tenon_plugin& plugin, const tenon_device_info& info,
                         std::uint32_t share)
    : plugin_(plugin),
      flags_((info.traits & TENON_TRAIT_BATCHES) != 0 ? TENON_EVENT_TIMED | TENON_EVENT_LAZY
                                                      : TENON_EVENT_TIMED),
      share_(share) {}

bool EventTiming::reserve_events() noexcept {
  if (held_.fetch_add(2) + 2 <= share_) return true;
  held_ -= 2;
  return false;
}

bool EventTiming::begin(tenon_stream* stream, Command& command) noexcept {
  command.launched = rings::boot_time();
  const bool has_events = reserve_events() || make_room();
  if (!has_events) {
    ++dropped;
  } else if (plugin_.record_event(stream, flags_, &command.start) != TENON_OK) {
    command.start = nullptr;
  }
  launch_nanoseconds += rings::boot_time() - command.launched;
  return has_events;
}

// With few events, a launch reads some finished ones itself, and a collection gives way to it.
bool EventTiming::make_room() noexcept {
  if (const std::int64_t least = quickest_reading_; least != INT64_MAX && least > quick_reading) {
    return false;
  }
  ++short_of_events_;
  const std::scoped_lock lock(finish_mutex_);
  --short_of_events_;
  finish_some(2);
  return reserve_events();
}

void EventTiming::end(tenon_stream* stream, Command& command) noexcept {
  const std::int64_t began = rings::boot_time();
  if (command.start == nullptr || plugin_.record_event(stream, flags_, &command.end) != TENON_OK) {
    command.end = nullptr;
  }
  launch_nanoseconds += rings::boot_time() - began;
  if (command.end != nullptr) {
    const std::scoped_lock lock(queue_mutex_);
    if (on_) return queued_.push_back(command);
  }
  ++dropped;
  for (tenon_event* const event : {command.start, command.end}) {
    if (event != nullptr) plugin_.release_event(event);
  }
  held_ -= 2;
}

void EventTiming::start() noexcept {
  const std::scoped_lock lock(queue_mutex_);
  on_ = true;
}

std::vector<EventTiming::Times> EventTiming::collect() noexcept {
  const std::scoped_lock lock(finish_mutex_);
  finish_some(SIZE_MAX);
  const std::int64_t long_ago = rings::boot_time() - memory_span;
  std::erase_if(streams_, [&](const auto& entry) {
    return entry.second.pending.empty() && entry.second.last_end_time < long_ago;
  });
  return std::exchange(finished_, {});
}

void EventTiming::stop() noexcept {
  const std::scoped_lock lock(finish_mutex_);
  {
    const std::scoped_lock queue_lock(queue_mutex_);
    on_ = false;
  }
  take_queued();
  for (const auto& [id, stream] : std::exchange(streams_, {})) {
    dropped += stream.pending.size();
    release(stream.last_end);
    for (const Command& command : stream.pending) {
      release(command.start);
      release(command.end);
    }
  }
  finished_.clear();
}

void EventTiming::take_queued() noexcept {
  std::unique_lock lock(queue_mutex_);
  const std::vector<Command> queued = std::exchange(queued_, {});
  lock.unlock();
  for (const Command& command : queued) streams_[command.stream_id].pending.push_back(command);
}

void EventTiming::finish_some(std::size_t most) noexcept {
  take_queued();
  for (auto& [id, stream] : streams_) {
    for (; most > 0 && !stream.pending.empty() &&
           plugin_.query_event(stream.pending.front().end) != TENON_BUSY;
         --most) {
      finish_first(stream);
      if (short_of_events_ != 0) return;
    }
    if (stream.pending.empty()) release(std::exchange(stream.last_end, nullptr));
  }
}

void EventTiming::finish_first(Stream& stream) noexcept {
  const Command command = stream.pending.front();
  stream.pending.pop_front();
  std::int64_t interval = 0;
  if (stream.last_end == nullptr ||
      plugin_.elapsed_time(stream.last_end, command.start, &interval) != TENON_OK) {
    interval = 0;
  }
  const std::int64_t start = std::max(
      command.launched, stream.last_end_time + shortened(std::max<std::int64_t>(interval, 0)));
  stream.last_end_time = start;
  const std::int64_t began = rings::boot_time();
  const tenon_status status = plugin_.elapsed_time(command.start, command.end, &interval);
  quickest_reading_ = std::min(quickest_reading_.load(), rings::boot_time() - began);
  if (status == TENON_OK) {
    stream.last_end_time += shortened(interval);
    finished_.push_back({command.correlation, start, stream.last_end_time});
  } else {
    ++dropped;
  }
  release(command.start);
  release(std::exchange(stream.last_end, command.end));
}

void EventTiming::release(tenon_event* event) noexcept {
  if (event == nullptr) return;
  plugin_.release_event(event);
  --held_;
}

}  // namespace tenon::detail
