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
    {"host_step", "other work in a stream's place", {Kind::host_step, Kind::host_step}},
    {"loader", "waiting for the loader", {Kind::loader_stall, Kind::loader_stall}},
    {"checkpoint", "saving and loading", {Kind::save, Kind::load}},
    {"allocator", "driver allocations", {Kind::driver_allocation, Kind::driver_free}},
    {"staging", "staging pageable memory", {Kind::staging, Kind::staging}},
    {"host_wait", "latency while the host waits", {Kind::host_wait, Kind::device_sync}},
});

// The threads that launch a device's kernels; failing those, its copies. What other threads do
// keeps no work from it.
std::set<TrackId> feeding_threads(const Trace& trace, TrackId device) {
  std::set<TrackId> kernels;
  std::set<TrackId> copies;
  for (const Slice& slice : trace.slices) {
    if (slice.kind != Kind::launch || trace.device_of(slice) != device) continue;
    (slice.copy ? copies : kernels).insert(slice.track);
  }
  return kernels.empty() ? copies : kernels;
}

// Charges the part of `gap` that lies in `sets[index]` to that cause, and the rest to later ones.
void blame(Interval gap, std::size_t index, const std::array<Intervals, causes.size()>& sets,
           std::vector<DeviceSummary::Idle>& idle) {
  while (index < causes.size() && sets[index].empty()) ++index;
  if (index == causes.size()) {
    idle[index + (gap.length() <= launch_gap ? 0 : 1)].time += static_cast<double>(gap.length());
    return;
  }
  idle[index].time += static_cast<double>(overlap(sets[index], gap));
  for_each_gap(sets[index], gap, [&](Interval rest) { blame(rest, index + 1, sets, idle); });
}

void explain_idle_time(const Trace& trace, TrackId id, DeviceActivity& device) {
  const std::set<TrackId> threads = feeding_threads(trace, id);
  std::array<std::size_t, kind_names.size()> cause_of{};
  cause_of.fill(causes.size());
  for (std::size_t i = 0; i < causes.size(); ++i) {
    device.idle.push_back({causes[i].name, causes[i].label});
    for (const Kind kind : causes[i].kinds) cause_of[static_cast<std::size_t>(kind)] = i;
  }
  device.idle.push_back({"launch", "short gaps between commands"});
  device.idle.push_back({"host", "the program's other host work"});

  std::array<Intervals, causes.size()> sets;
  for (const Slice& slice : trace.slices) {
    const std::size_t cause = cause_of[static_cast<std::size_t>(slice.kind)];
    if (cause < causes.size() && threads.contains(slice.track))
      sets[cause].push_back({slice.start, slice.end});
  }
  for (std::size_t i = 0; i < causes.size(); ++i) {
    merge(sets[i]);
    if (causes[i].kinds[0] == Kind::host_wait) continue;
    device.held_up.insert(device.held_up.end(), sets[i].begin(), sets[i].end());
  }
  merge(device.held_up);
  for_each_gap(device.busy, device.window, [&](Interval gap) { blame(gap, 0, sets, device.idle); });
  std::erase_if(device.idle, [](const auto& entry) { return entry.time == 0; });
  std::ranges::stable_sort(device.idle, std::greater{}, &DeviceSummary::Idle::time);
}

std::string device_label(const Trace& trace, const Track& device) {
  const auto namesakes = std::ranges::count_if(trace.tracks, [&](const Track& other) {
    return other.role == Track::Role::device && other.name == device.name;
  });
  if (namesakes == 1) return device.name;
  return device.name + " (process " + std::to_string(trace.tracks[device.process].number) + ")";
}

}  // namespace

std::int64_t DeviceActivity::idle_within(Interval range) const {
  range = {std::max(range.start, window.start), std::min(range.end, window.end)};
  return range.length() <= 0 ? 0 : range.length() - overlap(busy, range);
}

Interval DeviceActivity::gap_at(std::int64_t time) const {
  const auto next = reaching(busy, time);
  if (next == busy.end() || next->start <= time) return {};
  return {next == busy.begin() ? window.start : (next - 1)->end, next->start};
}

Activity::Activity(const Trace& trace) {
  std::map<TrackId, std::vector<std::int64_t>> marks_by_thread;
  for (const Slice& slice : trace.slices) {
    if (slice.kind == Kind::step) marks_by_thread[slice.track].push_back(slice.start);
    const TrackId id = trace.device_of(slice);
    if (id == 0) continue;
    DeviceActivity& device = devices[id];
    device.window = {std::min(device.window.start, slice.start),
                     std::max(device.window.end, slice.end)};
    if (is_work(slice.kind)) device.busy.push_back({slice.start, slice.end});
  }
  for (const MemoryChange& change : trace.memory) {
    const TrackId id = trace.tracks[change.device].device;
    if (id != 0 && !devices.contains(id)) devices[id].window = {change.time, change.time};
  }
  for (auto& [id, device] : devices) {
    device.label = device_label(trace, trace.tracks[id]);
    merge(device.busy);
    explain_idle_time(trace, id, device);
  }
  for (auto& [thread, times] : marks_by_thread) {
    if (times.size() <= marks.size()) continue;
    marks = std::move(times);
    stepping_thread = thread;
  }
  std::ranges::sort(marks);
}

std::ptrdiff_t Activity::step_at(std::int64_t time) const {
  return std::ranges::upper_bound(marks, time) - marks.begin() - 1;
}

std::string Activity::label(TrackId device) const {
  const auto found = devices.find(device);
  return found == devices.end() ? "" : found->second.label;
}

}  // namespace tenon::profiler
