#include "analysis/activity.hpp"

#include <set>

namespace tenon::profiler {
namespace {

struct Cause {
  const char* name;
  const char* label;
  std::array<Kind, 2> kinds;
};

// Where the host did several of these at once, the first takes the blame.
constexpr auto causes = std::to_array<Cause>({
    {"compile", "compiling kernels", {Kind::compile, Kind::compile}},
    {"host_fallback", "operators run on the host", {Kind::fallback, Kind::fallback}},
    {"collective", "exchanging data with other ranks", {Kind::collective, Kind::collective}},
    {"host_step", "other work in a stream's place", {Kind::host_step, Kind::host_step}},
    {"loader", "waiting for the loader", {Kind::loader_stall, Kind::loader_stall}},
    {"checkpoint", "saving and loading", {Kind::save, Kind::load}},
    {"allocator", "driver allocations", {Kind::driver_allocation, Kind::driver_free}},
    {"staging", "staging pageable memory", {Kind::staging, Kind::staging}},
    {"host_wait", "latency while the host waits", {Kind::host_wait, Kind::device_sync}},
    {"in_launch", "inside the plugin's launch calls", {Kind::launch, Kind::launch}},
});

// Each kind's index in `causes`, or the size of that.
constexpr auto cause_of = [] {
  std::array<std::size_t, kind_names.size()> indices{};
  indices.fill(causes.size());
  for (std::size_t i = 0; i < causes.size(); ++i) {
    for (const Kind kind : causes[i].kinds) indices[static_cast<std::size_t>(kind)] = i;
  }
  return indices;
}();

std::size_t cause_index(const Slice& slice) {
  return cause_of[static_cast<std::size_t>(slice.kind)];
}

// The threads that launch a device's kernels; failing those, its copies. What other threads do
// keeps no work from it.
struct Feeders {
  std::set<TrackId> of_kernels;
  std::set<TrackId> of_copies;

  const std::set<TrackId>& threads() const { return of_kernels.empty() ? of_copies : of_kernels; }
};

// When the device's threads were delayed by a cause whose index is `wanted`.
template <typename Test>
Moments delays_of(const DeviceActivity& device, Test wanted) {
  std::vector<Interval> intervals;
  for (const auto* thread : device.delays) {
    for (const Slice* slice : *thread) {
      if (wanted(cause_index(*slice))) intervals.push_back({slice->start, slice->end});
    }
  }
  return Moments(std::move(intervals));
}

// Charges the part of `gap` that lies in `sets[index]` to that cause, and the rest to later ones.
void blame(Interval gap, std::size_t index, const std::array<Moments, causes.size()>& sets,
           std::vector<DeviceSummary::Idle>& idle) {
  while (index < causes.size() && sets[index].parts().empty()) ++index;
  if (index == causes.size()) {
    idle[index + (gap.length() <= launch_gap ? 0 : 1)].time += static_cast<double>(gap.length());
    return;
  }
  idle[index].time += static_cast<double>(sets[index].overlap(gap));
  sets[index].for_each_gap(gap, [&](Interval rest) { blame(rest, index + 1, sets, idle); });
}

void explain_idle_time(DeviceActivity& device) {
  std::vector<DeviceSummary::Idle> idle;
  std::array<Moments, causes.size()> sets;
  for (std::size_t i = 0; i < causes.size(); ++i) {
    idle.push_back({causes[i].name, causes[i].label});
    sets[i] = delays_of(device, [i](std::size_t cause) { return cause == i; });
  }
  idle.push_back({"launch", "short gaps between commands"});
  idle.push_back({"host", "the program's other host work"});
  device.busy.for_each_gap(device.window, [&](Interval gap) { blame(gap, 0, sets, idle); });
  std::ranges::copy_if(idle, std::back_inserter(device.idle),
                       [](const auto& entry) { return entry.time != 0; });
  std::ranges::stable_sort(device.idle, std::greater{}, &DeviceSummary::Idle::time);
}

Moments busy_time(const DeviceActivity& device) {
  std::vector<Interval> intervals;
  intervals.reserve(device.work.size());
  for (const Slice* slice : device.work) intervals.push_back({slice->start, slice->end});
  return Moments(std::move(intervals));
}

void label_devices(const Trace& trace, std::map<TrackId, DeviceActivity>& devices) {
  std::map<std::string_view, std::size_t> namesakes;
  for (const Track& track : trace.tracks) {
    if (track.role == Track::Role::device) ++namesakes[track.name];
  }
  for (auto& [id, device] : devices) {
    const Track& track = trace.tracks[id];
    device.label = track.name;
    if (namesakes[track.name] == 1) continue;
    device.label += " (process " + std::to_string(trace.tracks[track.process].number) + ")";
  }
}

}  // namespace

Moments DeviceActivity::held_up() const {
  return delays_of(*this, [](std::size_t cause) {
    return causes[cause].kinds[0] != Kind::host_wait && causes[cause].kinds[0] != Kind::launch;
  });
}

std::int64_t DeviceActivity::idle_within(Interval range) const {
  range = {std::max(range.start, window.start), std::min(range.end, window.end)};
  return range.length() <= 0 ? 0 : range.length() - busy.overlap(range);
}

Interval DeviceActivity::gap_at(std::int64_t time) const {
  const auto next = busy.reaching(time);
  if (next == busy.parts().end() || next->start <= time) return {};
  return {next == busy.parts().begin() ? window.start : (next - 1)->end, next->start};
}

Activity::Activity(const Trace& trace) {
  std::map<TrackId, std::vector<std::int64_t>> marks_by_thread;
  std::map<TrackId, Feeders> feeders;
  for (const Slice& slice : trace.slices) {
    if (slice.kind == Kind::step) marks_by_thread[slice.track].push_back(slice.start);
    // A short launch is part of the gap between commands.
    const bool may_delay = slice.kind != Kind::launch || slice.length() > launch_gap;
    // A framework's collectives have threads of their own, and delay their whole process.
    const TrackId delayed =
        slice.kind == Kind::collective ? trace.tracks[slice.track].process : slice.track;
    if (may_delay && cause_index(slice) < causes.size())
      delays_by_thread_[delayed].push_back(&slice);
    const TrackId id = trace.device_of(slice);
    if (id == 0) continue;
    DeviceActivity& device = devices[id];
    device.window = {std::min(device.window.start, slice.start),
                     std::max(device.window.end, slice.end)};
    if (is_work(slice.kind)) device.work.push_back(&slice);
    device.has_nodes |= slice.kind == Kind::graph_node;
    if (slice.kind == Kind::launch &&
        trace.tracks[slice.track].process == trace.tracks[id].process) {
      (slice.copy ? feeders[id].of_copies : feeders[id].of_kernels).insert(slice.track);
    }
  }
  for (const MemoryChange& change : trace.memory) {
    const TrackId id = trace.tracks[change.device].device;
    if (id == 0) continue;
    if (!devices.contains(id)) devices[id].window = {change.time, change.time};
    devices[id].memory.push_back(&change);
  }
  label_devices(trace, devices);
  for (auto& [id, device] : devices) {
    for (const TrackId thread : feeders[id].threads())
      device.delays.push_back(&delays_by_thread_[thread]);
    device.delays.push_back(&delays_by_thread_[trace.tracks[id].process]);
    device.busy = busy_time(device);
    explain_idle_time(device);
  }
  for (auto& [thread, times] : marks_by_thread) {
    if (times.size() <= marks.size()) continue;
    marks = std::move(times);
    stepping_thread = thread;
  }
  std::ranges::sort(marks);
  for (const auto& [id, device] : devices) {
    measured_time = std::max(measured_time, static_cast<double>(device.window.length()));
  }
  if (step_count() >= 2) measured_time = static_cast<double>(marks.back() - marks[1]);
  from_python = std::ranges::any_of(
      trace.texts, [](const std::string& text) { return text.starts_with("aten::"); });
}

std::ptrdiff_t Activity::step_at(std::int64_t time) const {
  return std::ranges::upper_bound(marks, time) - marks.begin() - 1;
}

std::string Activity::label(TrackId device) const {
  const auto found = devices.find(device);
  return found == devices.end() ? "" : found->second.label;
}

}  // namespace tenon::profiler
