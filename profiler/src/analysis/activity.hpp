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

  bool has_nodes = false;  // its graphs are timed node by node, and perhaps as wholes too

  // Whether the work's time is not also that of other slices.
  bool counts(const Slice& work_slice) const {
    return !has_nodes || work_slice.kind != Kind::graph;
  }
  // When its threads compiled, loaded and so on. Host waits and launches are not in it.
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
  // What a finding's cost is compared with: the steps after the first, or the devices' time in use.
  double measured_time = 0;
  bool from_python = false;

  // What happens before the second step is taken for setting up.
  bool after_setup(const Slice& slice) const { return step_count() < 2 || slice.start >= marks[1]; }
  std::size_t step_count() const { return marks.empty() ? 0 : marks.size() - 1; }
  // -1 before the first mark; `step_count` after the last.
  std::ptrdiff_t step_at(std::int64_t time) const;
  std::string label(TrackId device) const;

 private:
  std::map<TrackId, std::vector<const Slice*>> delays_by_thread_;
};

std::vector<Finding> find_idle_time(const Trace& trace, const Activity& activity);
std::vector<Finding> find_wasted_work(const Trace& trace, const Activity& activity);
std::vector<Finding> find_late_rank(const Trace& trace, const Activity& activity);

// The PyTorch operator that a kernel serves, or else the work's own name.
inline std::string_view operator_of(const Trace& trace, const Slice& work) {
  const std::string_view site = trace.texts[work.site], name = trace.texts[work.name];
  const std::string_view innermost = site.substr(site.rfind('\n') + 1);
  const bool is_one_kernel =
      (work.kind == Kind::kernel || work.kind == Kind::graph_node) && name.find('+') == name.npos;
  return is_one_kernel && innermost.starts_with("aten::") ? innermost : name;
}

// The lines of a site.
std::vector<std::string> frames_of(std::string_view site);
// Fills in the report's places, flame and work list.
void attribute(const Trace& trace, const Activity& activity, Report& report);

std::vector<Timeline> timelines_of(const Trace& trace, const Activity& activity,
                                   std::optional<std::size_t> step);

}  // namespace tenon::profiler
