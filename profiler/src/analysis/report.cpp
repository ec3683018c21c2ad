#include "analysis/report.hpp"

#include <cmath>
#include <tuple>

#include "analysis/activity.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

constexpr std::int64_t chart_points = 200;
constexpr std::size_t most_counters = 12;

double real(std::int64_t value) { return static_cast<double>(value); }

// Equal parts of the recording.
class Bins {
 public:
  explicit Bins(const Trace& trace) : width_(trace.duration / chart_points + 1) {}

  std::int64_t index(std::int64_t time) const { return time / width_; }
  Interval range(std::int64_t index) const { return {index * width_, (index + 1) * width_}; }

  // Keeps each bin's highest value. Times come in order.
  void add_peak(Series& series, std::int64_t time, std::int64_t value) const {
    const double x = real(range(index(time)).start);
    if (series.empty() || series.back().x != x) series.push_back({x, 0});
    series.back().y = std::max(series.back().y, real(value));
  }

 private:
  std::int64_t width_;
};

void tabulate(const Trace& trace, const Activity& activity, Report& report) {
  std::map<std::tuple<Kind, TrackId, TextId>, std::vector<std::int64_t>> groups;
  std::map<Kind, double> work_time;
  for (const Slice& slice : trace.slices) {
    if (slice.kind == Kind::step) continue;
    const bool work = is_work(slice.kind);
    if (work) work_time[slice.kind] += real(slice.length());
    // One row each for what would otherwise repeat the operators, or list every file.
    const bool pooled = slice.kind == Kind::launch || slice.kind == Kind::compile ||
                        slice.kind == Kind::save || slice.kind == Kind::load;
    groups[{slice.kind, work ? trace.device_of(slice) : 0, pooled ? 0 : slice.name}].push_back(
        slice.length());
  }
  // A plugin may time a graph as a whole, node by node, or both.
  double all_work = -std::min(work_time[Kind::graph], work_time[Kind::graph_node]);
  for (const auto& [kind, time] : work_time) all_work += time;
  for (auto& [key, durations] : groups) {
    const auto [kind, device, name] = key;
    Row row{name == 0 ? std::string(name_of(kind)) : trace.texts[name], kind,
            activity.label(device), spread_of(durations)};
    row.share = row.time.total / std::max(is_work(kind) ? all_work : report.duration, 1.0);
    (is_work(kind)        ? report.operators
     : kind == Kind::span ? report.spans
                          : report.host)
        .push_back(std::move(row));
  }
  for (auto* rows : {&report.operators, &report.spans, &report.host}) {
    std::ranges::stable_sort(*rows, std::greater{}, [](const Row& row) { return row.time.total; });
  }
}

void summarise_copies(const DeviceActivity& device, DeviceSummary& summary) {
  std::vector<const Slice*> copies;
  std::vector<Interval> others;
  for (const Slice* slice : device.work) {
    if (is_copy(slice->kind)) {
      copies.push_back(slice);
    } else {
      others.push_back({slice->start, slice->end});
    }
  }
  const Moments kernels(std::move(others));
  std::map<Kind, DeviceSummary::Copies> totals;
  for (const Slice* copy : copies) {
    DeviceSummary::Copies& total = totals[copy->kind];
    total.direction = copy->kind;
    ++total.count;
    total.bytes += real(copy->value);
    total.time += real(copy->length());
    total.overlapped += real(kernels.overlap({copy->start, copy->end}));
  }
  for (const auto& [direction, total] : totals) summary.copies.push_back(total);
}

void summarise_memory(const Trace& trace, const DeviceActivity& device, DeviceSummary& summary) {
  const MemoryChange* peak = nullptr;
  for (const MemoryChange* change : device.memory) {
    if (!peak || change->live > peak->live) peak = change;
    summary.peak_reserved = std::max(summary.peak_reserved, real(change->reserved));
  }
  if (!peak) return;
  summary.peak_live = real(peak->live);
  summary.peak_time = real(peak->time);

  std::map<std::int64_t, const MemoryChange*> live;
  for (const MemoryChange* change : device.memory) {
    if (change->bytes > 0) live[change->id] = change;
    if (change->bytes < 0) live.erase(change->id);
    if (change == peak) break;
  }
  std::map<std::pair<TextId, std::int64_t>, std::uint64_t> groups;
  double explained = 0;
  for (const auto& [id, change] : live) {
    ++groups[{change->span, change->bytes}];
    explained += real(change->bytes);
  }
  for (const auto& [key, count] : groups)
    summary.holdings.push_back({trace.texts[key.first], count, real(key.second)});
  std::ranges::stable_sort(summary.holdings, std::greater{}, [](const auto& holding) {
    return holding.bytes_each * static_cast<double>(holding.count);
  });
  summary.held_earlier = std::max(summary.peak_live - explained, 0.0);
}

DeviceSummary summarise_device(const Trace& trace, TrackId id, const DeviceActivity& device) {
  DeviceSummary summary{.name = device.label,
                        .description = trace.tracks[id].detail,
                        .timing = trace.tracks[id].timing,
                        .window = real(device.window.length()),
                        .busy = real(device.busy.overlap(device.window)),
                        .idle = device.idle};
  summarise_copies(device, summary);
  summarise_memory(trace, device, summary);
  return summary;
}

void chart_device(const Trace& trace, const DeviceActivity& device, DeviceSummary& summary) {
  const Bins bins(trace);
  for (std::int64_t bin = 0; bin < chart_points; ++bin) {
    const Interval range = bins.range(bin);
    summary.utilisation.push_back(
        {real(range.start), real(device.busy.overlap(range)) / real(range.length())});
  }
  const auto chart = [&](std::int64_t time, const MemoryChange& change) {
    bins.add_peak(summary.live, time, change.live);
    bins.add_peak(summary.reserved, time, change.reserved);
  };
  const MemoryChange* last = nullptr;
  for (const MemoryChange* change : device.memory) {
    // A level holds through the bins in which nothing changes.
    for (auto bin = last ? bins.index(last->time) + 1 : chart_points;
         bin <= bins.index(change->time); ++bin) {
      chart(bins.range(bin).start, *last);
    }
    chart(change->time, *change);
    last = change;
  }
}

void summarise_steps(const Activity& activity, Report& report) {
  const auto lengths = [&](std::size_t first, std::size_t last) {
    std::vector<std::int64_t> durations;
    for (std::size_t i = first; i < last; ++i)
      durations.push_back(activity.marks[i + 1] - activity.marks[i]);
    return spread_of(durations);
  };
  const std::size_t count = activity.step_count();
  report.steps = lengths(0, count);
  const std::size_t stride = (count + chart_points - 1) / chart_points;
  for (std::size_t first = 0; first < count; first += stride) {
    const Spread spread = lengths(first, std::min(first + stride, count));
    report.step_medians.push_back({static_cast<double>(first + 1), spread.median});
    report.step_maxima.push_back({static_cast<double>(first + 1), spread.max});
  }
}

void summarise_counters(const Trace& trace, Report& report) {
  struct Mean {
    double value = 0;
    double count = 0;
  };
  const Bins bins(trace);
  std::map<TrackId, std::map<std::int64_t, Mean>> curves;
  for (const CounterSample& sample : trace.counters) {
    if (!std::isfinite(sample.value)) continue;
    if (curves.size() == most_counters && !curves.contains(sample.track)) continue;
    Mean& mean = curves[sample.track][bins.index(sample.time)];
    mean.count += 1;
    mean.value += sample.value / mean.count - mean.value / mean.count;
  }
  for (const auto& [track, means] : curves) {
    Series& values =
        report.counters.emplace_back(Report::Counter{trace.tracks[track].name, {}}).values;
    for (const auto& [bin, mean] : means)
      values.push_back({real(bins.range(bin).start), mean.value});
  }
}

void add_warnings(const Trace& trace, Report& report) {
  if (!trace.complete) {
    report.warnings.push_back("The trace is cut off. This report covers its first " +
                              duration_text(report.duration) + ".");
  }
  if (trace.dropped != 0) {
    report.warnings.push_back(
        counted(trace.dropped, "event was", "events were") +
        " dropped, so counts and busy times are too low. " +
        (trace.capped
             ? "The file reached its cap: raise --max-size, or record less with --duration."
             : "A buffer was full (try a larger --buffer), or a device could not time them."));
  }
  for (const DeviceSummary& device : report.devices) {
    if (device.timing != "host") continue;
    report.warnings.push_back(device.name +
                              " cannot time its work. Its times are those of the host's calls.");
  }
}

}  // namespace

Spread spread_of(std::vector<std::int64_t>& durations) {
  if (durations.empty()) return {};
  // The nearest rank: the least value that `percent` of all are at or below.
  const auto rank = [&](std::size_t percent) {
    const auto place =
        durations.begin() + static_cast<std::ptrdiff_t>(
                                (std::max<std::size_t>(durations.size() * percent, 1) - 1) / 100);
    std::ranges::nth_element(durations, place);
    return real(*place);
  };
  double total = 0;
  for (const std::int64_t duration : durations) total += real(duration);
  return {durations.size(), total, rank(0), rank(50), rank(90), rank(99), rank(100)};
}

Report analyse(const Trace& trace) {
  Report report{.duration = real(trace.duration),
                .events = trace.event_count(),
                .dropped = trace.dropped,
                .complete = trace.complete,
                .capped = trace.capped,
                .exit_status = trace.exit_status};
  for (const Track& track : trace.tracks) {
    if (track.role == Track::Role::process && report.processes++ == 0)
      report.command = track.detail;
  }
  const Activity activity(trace);
  tabulate(trace, activity, report);
  for (const auto& [id, device] : activity.devices) {
    report.devices.push_back(summarise_device(trace, id, device));
    if (report.devices.size() <= charted_devices)
      chart_device(trace, device, report.devices.back());
  }
  summarise_steps(activity, report);
  summarise_counters(trace, report);
  add_warnings(trace, report);
  report.findings = find_problems(trace, activity);
  report.timeline = typical_step(trace, activity);
  return report;
}

}  // namespace tenon::profiler
