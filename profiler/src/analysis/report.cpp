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

struct Group {
  std::vector<std::int64_t> durations;
  double operations = 0, bytes = 0;
};
// By kind, device, name and shapes.
using Groups = std::map<std::tuple<Kind, TrackId, std::string_view, TextId>, Group>;

void add_rows(const Trace& trace, const Activity& activity, Groups& groups, double whole,
              std::vector<Row>& rows) {
  for (auto& [key, group] : groups) {
    const auto [kind, device, name, shapes] = key;
    Row& row = rows.emplace_back(Row{std::string(name.empty() ? name_of(kind) : name), kind,
                                     activity.label(device), spread_of(group.durations)});
    row.share = row.time.total / std::max(whole, 1.0);
    row.shapes = trace.texts[shapes];
    row.operations = group.operations;
    row.bytes = group.bytes;
  }
  std::ranges::stable_sort(rows, std::greater{}, [](const Row& row) { return row.time.total; });
}

void tabulate_work(const Trace& trace, const Activity& activity, bool by_shape,
                   std::vector<Row>& rows) {
  Groups groups;
  double all = 0;
  for (const auto& [id, device] : activity.devices) {
    for (const Slice* slice : device.work) {
      if (device.counts(*slice)) all += real(slice->length());
      const Call& call = trace.calls[slice->call];
      if (by_shape && call.shapes == 0) continue;
      Group& group =
          groups[{slice->kind, id, operator_of(trace, *slice), by_shape ? call.shapes : 0}];
      group.durations.push_back(slice->length());
      group.operations += real(call.operations);
      group.bytes += real(slice->value);
    }
  }
  add_rows(trace, activity, groups, all, rows);
}

void tabulate_host(const Trace& trace, const Activity& activity, Report& report) {
  Groups spans, others;
  for (const Slice& slice : trace.slices) {
    if (slice.kind == Kind::step || is_work(slice.kind)) continue;
    // One row each for what would otherwise repeat the operators, or list every file.
    const bool pooled = slice.kind == Kind::launch || slice.kind == Kind::compile ||
                        slice.kind == Kind::save || slice.kind == Kind::load;
    (slice.kind == Kind::span ? spans
                              : others)[{slice.kind, 0, trace.texts[pooled ? 0 : slice.name], 0}]
        .durations.push_back(slice.length());
  }
  add_rows(trace, activity, spans, report.duration, report.spans);
  add_rows(trace, activity, others, report.duration, report.host);
}

void add_findings(const Trace& trace, const Activity& activity, Report& report) {
  for (const auto find : {find_wasted_work, find_late_rank, find_idle_time}) {
    for (Finding& finding : find(trace, activity)) {
      // A correct program often needs the value that it reads, as in decoding.
      const double floor = finding.kind == "host_read" ? 0.1 : 0.03;
      const bool matters = finding.cost > 0 && finding.cost >= floor * activity.measured_time;
      (matters ? report.findings : report.minor_findings).push_back(std::move(finding));
    }
  }
  for (auto* findings : {&report.findings, &report.minor_findings}) {
    std::ranges::stable_sort(*findings, std::greater{}, &Finding::cost);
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
  double in_use = 0;
  for (const DeviceSummary& device : report.devices) in_use = std::max(in_use, device.window);
  // A short run is all starting up, for the profiler too.
  if (in_use > 1e8 && (report.overhead > 0.1 * in_use || report.background_cost > 0.5 * in_use)) {
    report.warnings.push_back(
        "Recording slowed this run. It took about " + duration_text(report.overhead) +
        " on the program's threads and " + duration_text(report.background_cost) +
        " of processor time beside them, while the devices were in use for " +
        duration_text(in_use) + ". Gaps between kernels are longer here than without it.");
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

Report analyse(const Trace& trace, std::optional<std::size_t> step) {
  Report report{.duration = real(trace.duration),
                .events = trace.event_count(),
                .dropped = trace.dropped,
                .complete = trace.complete,
                .capped = trace.capped,
                .exit_status = trace.exit_status,
                .overhead = real(trace.overhead),
                .background_cost = real(trace.background_cost)};
  for (const Track& track : trace.tracks) {
    if (track.role == Track::Role::process && report.processes++ == 0)
      report.command = track.detail;
  }
  const Activity activity(trace);
  tabulate_work(trace, activity, false, report.operators);
  tabulate_work(trace, activity, true, report.shapes);
  tabulate_host(trace, activity, report);
  attribute(trace, activity, report);
  for (const auto& [id, device] : activity.devices) {
    report.devices.push_back(summarise_device(trace, id, device));
    if (report.devices.size() <= charted_devices)
      chart_device(trace, device, report.devices.back());
  }
  summarise_steps(activity, report);
  summarise_counters(trace, report);
  add_warnings(trace, report);
  add_findings(trace, activity, report);
  report.timelines = timelines_of(trace, activity, step);
  return report;
}

}  // namespace tenon::profiler
