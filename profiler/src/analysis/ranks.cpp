// The rule that compares ranks. Each waits in a collective for the last to arrive, so the one that
// waits least is the one that the others wait for.
#include "analysis/activity.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

struct Rank {
  TrackId process = 0;
  const Slice* first = nullptr;
  std::vector<Interval> collectives;
  double waited = 0;
  double idle = 0;  // of that, with nothing for its device to do
  const DeviceActivity* device = nullptr;

  std::string name(const Trace& trace) const {
    return "rank " + std::to_string(first->value) + " (process " +
           std::to_string(trace.tracks[process].number) + ")";
  }
};

void measure(Rank& rank, const Trace& trace, const Activity& activity) {
  for (const auto& [id, device] : activity.devices) {
    if (trace.tracks[id].process != rank.process) continue;
    if (rank.device == nullptr || device.work.size() > rank.device->work.size())
      rank.device = &device;
  }
  const Moments waiting(rank.collectives);
  for (const Interval part : waiting.parts()) {
    rank.waited += static_cast<double>(part.length());
    rank.idle += static_cast<double>(rank.device ? rank.device->idle_within(part) : part.length());
  }
}

double busy_time(const Rank& rank) {
  return rank.device ? static_cast<double>(rank.device->busy.overlap(rank.device->window)) : 0;
}

}  // namespace

std::vector<Finding> find_late_rank(const Trace& trace, const Activity& activity) {
  std::map<TrackId, Rank> by_process;
  for (const Slice& slice : trace.slices) {
    if (slice.kind != Kind::collective || !activity.after_setup(slice)) continue;
    Rank& rank = by_process[trace.tracks[slice.track].process];
    if (rank.first == nullptr) rank.first = &slice;
    rank.collectives.push_back({slice.start, slice.end});
  }
  std::vector<Rank> ranks;
  for (auto& [process, rank] : by_process) {
    if (rank.collectives.size() < 4) continue;
    rank.process = process;
    measure(ranks.emplace_back(std::move(rank)), trace, activity);
  }
  if (ranks.size() < 2) return {};
  std::ranges::stable_sort(ranks, {}, &Rank::waited);
  const Rank& late = ranks.front();
  const Rank& typical = ranks[ranks.size() / 2];
  const double cost = std::min(typical.waited - late.waited, typical.idle);
  if (typical.waited < 2 * late.waited || cost < 0.2 * activity.measured_time) return {};

  const bool computes_more = busy_time(late) - busy_time(typical) > cost / 2;
  return {{.kind = "late_rank",
           .title = "The other ranks wait for " + late.name(trace),
           .cost = cost,
           .count = typical.collectives.size(),
           .span = trace.texts[typical.first->span],
           .place = frames_of(trace.texts[typical.first->site]),
           .device = late.device ? late.device->label : "",
           .evidence = {"It spent " + duration_text(late.waited) + " in collectives such as '" +
                            trace.texts[typical.first->name] + "', and " + typical.name(trace) +
                            " spent " + duration_text(typical.waited) + ".",
                        "Its device was busy for " + duration_text(busy_time(late)) +
                            ", and that rank's for " + duration_text(busy_time(typical)) + "."},
           .fix = computes_more
                      ? "Its device has more to do, or is slower. Give the ranks equal numbers of "
                        "tokens, and look for work that only this rank does."
                      : "Its host is late. Look for logging, evaluation or saving that only this "
                        "rank does, and for a slower source of data."}};
}

}  // namespace tenon::profiler
