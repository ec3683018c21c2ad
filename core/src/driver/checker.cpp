#include "driver/checker.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

std::uint64_t end_of(const Footprint& footprint) {
  std::uint64_t end = footprint.offset + footprint.run;
  for (const auto& repeat : footprint.repeats) end += (repeat.count - 1) * repeat.stride;
  return end;
}

std::vector<std::uint64_t> sorted_runs(const Footprint& footprint) {
  std::vector<std::uint64_t> starts{footprint.offset};
  for (const auto& repeat : footprint.repeats) {
    const std::size_t inner = starts.size();
    for (std::uint64_t i = 1; i < repeat.count; ++i) {
      for (std::size_t j = 0; j < inner; ++j) starts.push_back(starts[j] + i * repeat.stride);
    }
  }
  std::ranges::sort(starts);
  return starts;
}

bool overlap(const Footprint& a, const Footprint& b) {
  if (a.offset >= end_of(b) || b.offset >= end_of(a)) return false;
  const std::vector<std::uint64_t> runs_a = sorted_runs(a);
  const std::vector<std::uint64_t> runs_b = sorted_runs(b);
  for (auto i = runs_a.begin(), j = runs_b.begin(); i != runs_a.end() && j != runs_b.end();) {
    if (*i + a.run <= *j) {
      ++i;
    } else if (*j + b.run <= *i) {
      ++j;
    } else {
      return true;
    }
  }
  return false;
}

// Whether all that conflicts with `earlier` conflicts with `later` too.
bool supersedes(const Footprint& later, const Footprint& earlier) {
  if (earlier.written && !later.written) return false;
  if (later.repeats.empty()) {
    return later.offset <= earlier.offset && end_of(earlier) <= end_of(later);
  }
  return later.offset == earlier.offset && later.run == earlier.run &&
         later.repeats == earlier.repeats;
}

template <typename Clock>
void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, position] : other) clock[stream] = std::max(clock[stream], position);
}

}  // namespace

void Checker::allocated(tenon_buffer* buffer, std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  buffers_[buffer] = {bytes, {}};
}

void Checker::freed(tenon_buffer* buffer, tenon_stream* stream, bool report) {
  std::vector<std::string> faults;
  {
    const std::scoped_lock lock(mutex_);
    const auto entry = buffers_.extract(buffer);
    if (!report) return;
    if (entry.empty()) faults.push_back(concat("a buffer of ", device_name_, " is freed twice"));
    for (const Use& use : entry.empty() ? std::vector<Use>{} : entry.mapped().uses) {
      if (is_before(use, stream == nullptr ? host_ : stream_of(stream).clock)) continue;
      faults.push_back(concat("use after free on ", device_name_, ": ", describe(use),
                              ", and the buffer is freed with no wait for it"));
    }
  }
  for (const std::string& fault : faults) log(LogLevel::error, "check: " + fault);
}

void Checker::stream_created(tenon_stream* stream, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  numbers_[stream] = streams_.size();
  streams_.push_back({std::string(name), {}});
}

void Checker::recorded(tenon_stream* stream, tenon_event* event, bool lazy) {
  if (!lazy) flushed(stream);
  const std::scoped_lock lock(mutex_);
  events_[event] = stream_of(stream).clock;
  if (lazy) held_back_[event] = stream;
}

void Checker::flushed(tenon_stream* stream) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(held_back_, [&](const auto& entry) { return entry.second == stream; });
}

void Checker::awaiting(tenon_event* event) const {
  const std::scoped_lock lock(mutex_);
  if (const auto held = held_back_.find(event); held != held_back_.end()) {
    fail(ErrorCode::invalid_state, "check: a wait on ", device_name_,
         " might never end: its event is lazy, and stream '",
         streams_[numbers_.at(held->second)].name, "' has not been flushed since");
  }
}

void Checker::waited(tenon_stream* stream, tenon_event* event) {
  const std::scoped_lock lock(mutex_);
  join(stream_of(stream).clock, events_.at(event));
}

void Checker::host_saw(tenon_event* event) {
  const std::scoped_lock lock(mutex_);
  join(host_, events_.at(event));
}

void Checker::released(tenon_event* event) {
  const std::scoped_lock lock(mutex_);
  events_.erase(event);
  held_back_.erase(event);
}

bool Checker::is_before(const Use& use, const Clock& clock) const {
  const auto passed = [&](const Clock& known) {
    const auto found = known.find(use.stream);
    return found != known.end() && found->second >= use.position;
  };
  return passed(clock) || passed(host_);
}

std::string Checker::describe(const Use& use) const {
  return concat(use.command, " (command ", use.position, " of stream '", streams_[use.stream].name,
                "') ", use.footprint.written ? "writes" : "reads", " bytes ", use.footprint.offset,
                " to ", end_of(use.footprint));
}

void Checker::check(const Use& use, const Clock& clock, bool independent) const {
  const auto found = buffers_.find(use.footprint.buffer);
  if (found == buffers_.end()) {
    fail(ErrorCode::invalid_state, "check: use after free on ", device_name_, ": ", describe(use),
         " of a buffer that is not allocated");
  }
  if (end_of(use.footprint) > found->second.bytes) {
    fail(ErrorCode::invalid_state, "check: out of bounds on ", device_name_, ": ", describe(use),
         " of a buffer of ", found->second.bytes, " bytes");
  }
  for (const Use& other : found->second.uses) {
    if (!use.footprint.written && !other.footprint.written) continue;
    if (independent && other.stream == use.stream &&
        other.position >= streams_[use.stream].barrier && !is_before(other, host_) &&
        overlap(use.footprint, other.footprint)) {
      fail(ErrorCode::invalid_state, "check: missing barrier on ", device_name_, ": ",
           describe(use), " as an independent command, and ", describe(other),
           " of the same buffer");
    }
    if (!is_before(other, clock) && overlap(use.footprint, other.footprint)) {
      fail(ErrorCode::invalid_state, "check: unordered access on ", device_name_, ": ",
           describe(use), ", and ", describe(other), " of the same buffer. Stream '",
           streams_[use.stream].name, "' must wait for an event recorded on '",
           streams_[other.stream].name, "' after that ", other.command);
    }
  }
}

void Checker::command(tenon_stream* stream, std::string_view name,
                      std::span<const Footprint> operands, bool independent) {
  const std::scoped_lock lock(mutex_);
  const std::size_t number = numbers_.at(stream);
  Clock& clock = streams_[number].clock;
  std::vector<Use> uses;
  for (const Footprint& operand : operands) {
    check(uses.emplace_back(Use{operand, number, clock[number] + 1, std::string(name)}), clock,
          independent);
  }
  ++clock[number];
  if (!independent) streams_[number].barrier = clock[number];
  for (Use& use : uses) {
    std::vector<Use>& earlier = buffers_.at(use.footprint.buffer).uses;
    std::erase_if(earlier, [&](const Use& other) {
      return is_before(other, host_) ||
             (supersedes(use.footprint, other.footprint) && is_before(other, clock));
    });
    earlier.push_back(std::move(use));
  }
}

void Checker::closing() const {
  // No other thread uses the device by now.
  if (buffers_.empty() && events_.empty()) return;
  std::uint64_t bytes = 0;
  for (const auto& [handle, buffer] : buffers_) bytes += buffer.bytes;
  log(LogLevel::error,
      concat("check: leak on ", device_name_, ": ", buffers_.size(), " buffers (", Bytes{bytes},
             ") and ", events_.size(), " events are never released"));
}

}  // namespace tenon::detail
