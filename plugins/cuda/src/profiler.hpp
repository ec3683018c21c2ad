// Times commands with a pair of events each.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "driver.hpp"
#include "tenon/hal/profiler.h"

namespace tenon::cuda {

// A timed event that goes back to its device's pool with its last owner.
using Mark = std::shared_ptr<CUevent_st>;

// The driver tells only the time between two events, as a float of milliseconds, which after a
// minute moves in steps of 4 us. So the device's clock is a chain of anchors: finished events whose
// times are known. An event is measured from the latest, and becomes the next if that is far off.
// The device's context must be current for every member.
class Profiler {
 public:
  // Of a command that is being queued; empty if it is not timed.
  struct Span {
    std::uint64_t correlation = 0;
    CUstream stream = nullptr;
    Mark start;
    Mark end;
  };

  explicit Profiler(tenon_device& device) : device_(device) {}

  // A command whose timing fails is counted as dropped, and runs all the same.
  Span begin(CUstream stream, std::uint64_t correlation) {
    if (correlation == 0 || !running_.load(std::memory_order_relaxed)) return {};
    return begin_span(stream, correlation);
  }
  void end(Span&& span) {
    if (span.start) end_span(std::move(span));
  }

  void start();
  void stop() { running_ = false; }
  // Returns the number of records dropped since the last call.
  std::uint64_t collect(tenon_record_sink sink, void* user);
  void read_clocks(std::int64_t& device_time, std::int64_t& host_time);
  // Gives back every event.
  void clear();

 private:
  Span begin_span(CUstream stream, std::uint64_t correlation);
  void end_span(Span&& span);
  Mark record(CUstream stream);
  // Of a finished event.
  std::int64_t time_of(const Mark& mark);
  // Takes out the spans that have finished.
  std::deque<Span> take_finished();

  tenon_device& device_;
  std::atomic<bool> running_ = false;
  std::atomic<std::uint64_t> dropped_ = 0;
  std::mutex anchor_mutex_;
  Mark anchor_;
  std::int64_t anchor_time_ = 0;
  std::mutex mutex_;  // guards the rest
  std::map<CUstream, std::deque<Span>> spans_;
  std::size_t span_count_ = 0;
};

// Between two finished, timed events.
std::int64_t nanoseconds_between(CUevent start, CUevent end);

}  // namespace tenon::cuda
