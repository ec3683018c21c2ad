// When each device worked, why it did not, and where the steps lie: what the analyses share.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "analysis/intervals.hpp"
#include "analysis/report.hpp"

namespace tenon::profiler {

// An idle gap up to this long counts as the cost of launching, unless something else explains it.
inline constexpr std::int64_t launch_gap = 50'000;

struct DeviceActivity {
  std::string label;
  Interval window{INT64_MAX, 0};
  Moments busy;
  std::vector<const Slice*> work;
  std::vector<const MemoryChange*> memory;
  // For each thread that feeds it, the slices that may have kept work from it.
  std::vector<const std::vector<const Slice*>*> delays;
  std::vector<DeviceSummary::Idle> idle;

  // When its threads compiled, loaded and so on. Host waits are not in it.
  Moments held_up() const;
  std::int64_t idle_within(Interval range) const;
  // The idle gap in which `time` lies; empty if the device was busy or done.
  Interval gap_at(std::int64_t time) const;
};

// It points into the trace.
struct Activity {
  explicit Activity(const Trace& trace);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;

  std::map<TrackId, DeviceActivity> devices;
  // Of the thread that marked the most. Step i lasts from mark i to mark i + 1.
  std::vector<std::int64_t> marks;
  TrackId stepping_thread = 0;

  std::size_t step_count() const { return marks.empty() ? 0 : marks.size() - 1; }
  // -1 before the first mark; `step_count` after the last.
  std::ptrdiff_t step_at(std::int64_t time) const;
  std::string label(TrackId device) const;

 private:
  std::map<TrackId, std::vector<const Slice*>> delays_by_thread_;
};

std::vector<Finding> find_problems(const Trace& trace, const Activity& activity);
Timeline typical_step(const Trace& trace, const Activity& activity);

}  // namespace tenon::profiler
