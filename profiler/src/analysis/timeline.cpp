#include <numeric>
#include <tuple>

#include "analysis/activity.hpp"
#include "tenon/error.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

// These bound the page's size.
constexpr int deepest = 5;
constexpr std::size_t most_lines = 32;
constexpr std::size_t most_items = 4000;

// Each with its label: the typical one, and then others that are worth a look.
std::vector<std::pair<std::ptrdiff_t, const char*>> notable_steps(const Activity& activity) {
  std::vector<std::ptrdiff_t> steps(activity.step_count());
  std::iota(steps.begin(), steps.end(), 0);
  std::ranges::stable_sort(steps, {}, [&](std::ptrdiff_t step) {
    return activity.marks[step + 1] - activity.marks[step];
  });
  const std::size_t last = steps.size() - 1;
  return {{steps[last / 2], "typical"},
          {0, "first"},
          {last, "last"},
          {steps.front(), "fastest"},
          {steps.back(), "slowest"},
          {steps[last * 9 / 10], "slower than nine in ten"}};
}

std::string detail_of(const Trace& trace, const Slice& slice) {
  std::string detail = trace.texts[slice.cause];
  if (slice.kind == Kind::replay) {
    detail = counted(slice.value, "node");
  } else if (slice.kind == Kind::device_sync) {
    detail = counted(slice.value, "busy stream");
  } else if (slice.call != 0) {
    detail += (detail.empty() ? "" : "; ") + trace.texts[trace.calls[slice.call].shapes];
  } else if (slice.kind == Kind::collective) {
    detail = "rank " + std::to_string(slice.value);
  } else if (slice.kind != Kind::compile && slice.value > 0) {
    detail = bytes_text(static_cast<double>(slice.value));
  }
  if (!is_work(slice.kind) && slice.place != 0) {
    detail += (detail.empty() ? "on " : ", on ") + trace.tracks[slice.place].name;
  }
  return detail;
}

// Joins neighbours that are shorter than `resolution`, until they reach it together.
std::vector<Timeline::Item> items_of(const Trace& trace, const std::vector<const Slice*>& slices,
                                     std::int64_t resolution) {
  std::vector<Timeline::Item> items;
  for (const Slice* slice : slices) {
    if (!items.empty() && slice->end - items.back().start < resolution) {
      Timeline::Item& joined = items.back();
      joined.end = std::max(joined.end, slice->end);
      joined.detail.clear();
      if (joined.name != trace.texts[slice->name]) joined.name.clear();
      ++joined.merged;
    } else {
      items.push_back({slice->start, slice->end, slice->kind, trace.texts[slice->name],
                       detail_of(trace, *slice)});
    }
  }
  return items;
}

// A step of -1 is the whole run.
Timeline timeline_of(const Trace& trace, const Activity& activity, std::ptrdiff_t step,
                     const char* why) {
  Timeline timeline{.label = why, .step = step, .end = trace.duration};
  if (step >= 0) {
    timeline.start = activity.marks[step];
    timeline.end = activity.marks[step + 1];
  }
  // The stepping process first; in it the stepping thread, then the devices, then other threads.
  const TrackId main_process = trace.tracks[activity.stepping_thread].process;
  std::map<std::tuple<TrackId, int, std::string_view, TrackId, int>, std::vector<const Slice*>>
      lines;
  std::size_t count = 0;
  for (const Slice& slice : trace.slices) {
    if (slice.end < timeline.start || slice.start > timeline.end) continue;
    if (slice.kind == Kind::step || slice.depth > deepest) continue;
    const TrackId process = trace.tracks[slice.track].process;
    const int group = is_work(slice.kind)                                            ? 1
                      : slice.track == activity.stepping_thread || timeline.step < 0 ? 0
                                                                                     : 2;
    lines[{process == main_process ? 0 : process, group, trace.tracks[slice.track].name,
           slice.track, slice.depth}]
        .push_back(&slice);
    ++count;
  }

  const auto items_per_line =
      static_cast<std::int64_t>(most_items / std::clamp<std::size_t>(lines.size(), 1, most_lines));
  const std::int64_t resolution =
      count <= most_items ? 0 : 2 * (timeline.end - timeline.start) / items_per_line + 1;
  for (const auto& [key, slices] : lines) {
    if (timeline.lines.size() == most_lines) break;
    const Track& track = trace.tracks[slices.front()->track];
    const std::string label = track.role == Track::Role::lane
                                  ? track.name + " on " + activity.label(track.device)
                                  : "thread " + std::to_string(track.number) + " " + track.name;
    timeline.lines.push_back({label, slices.front()->depth, items_of(trace, slices, resolution)});
  }
  return timeline;
}

}  // namespace

std::vector<Timeline> timelines_of(const Trace& trace, const Activity& activity,
                                   std::optional<std::size_t> step) {
  if (step && (*step == 0 || *step > activity.step_count())) {
    throw Error(ErrorCode::invalid_argument, "there is no step " + count_text(*step) +
                                                 ": the trace has " +
                                                 counted(activity.step_count(), "step"));
  }
  if (activity.step_count() == 0) return {timeline_of(trace, activity, -1, "whole run")};
  auto steps = notable_steps(activity);
  if (step) steps.insert(steps.begin(), {*step - 1, "chosen"});
  std::vector<Timeline> timelines;
  for (const auto& [index, why] : steps) {
    if (std::ranges::count(timelines, index, &Timeline::step) == 0) {
      timelines.push_back(timeline_of(trace, activity, index, why));
    }
  }
  return timelines;
}

}  // namespace tenon::profiler
