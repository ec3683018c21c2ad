// The rules that look at why a device stands idle. docs/profiling.md states their thresholds.
#include <bit>
#include <optional>
#include <set>
#include <tuple>

#include "analysis/activity.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

constexpr std::size_t most_of_a_kind = 5;

using Group = std::vector<const Slice*>;

double real(std::int64_t value) { return static_cast<double>(value); }

double total_length(const Group& group) {
  double total = 0;
  for (const Slice* slice : group) total += real(slice->length());
  return total;
}

double total_value(const Group& group) {
  double total = 0;
  for (const Slice* slice : group) total += real(slice->value);
  return total;
}

template <typename Slices, typename KeyOf>
auto group_by(const Slices& slices, KeyOf key_of) {
  std::map<decltype(key_of(*slices.front())), Group> groups;
  for (const Slice* slice : slices) groups[key_of(*slice)].push_back(slice);
  return groups;
}

std::string list_text(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers)
    text += (text.empty() ? "" : ", ") + std::to_string(number);
  return text;
}

// The powers of two that the extents round up to.
std::vector<std::int64_t> buckets_for(const std::set<std::int64_t>& extents) {
  std::set<std::int64_t> buckets;
  for (const std::int64_t extent : extents) {
    buckets.insert(
        static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(extent, 1))));
  }
  return {buckets.begin(), buckets.end()};
}

class Rules {
 public:
  Rules(const Trace& trace, const Activity& activity) : trace_(trace), activity_(activity) {}

  std::vector<Finding> apply() {
    for (const auto rule :
         {&Rules::recompile, &Rules::host_fallback, &Rules::device_sync, &Rules::redundant_wait,
          &Rules::host_read, &Rules::pageable_copy, &Rules::loader_starved, &Rules::launch_bound,
          &Rules::allocator_churn}) {
      const std::ptrdiff_t before = std::ssize(findings_);
      (this->*rule)();
      std::ranges::stable_sort(findings_.begin() + before, findings_.end(), std::greater{},
                               &Finding::cost);
      findings_.resize(std::min(findings_.size(), before + most_of_a_kind));
    }
    return std::move(findings_);
  }

 private:
  template <typename Test>
  Group select(Kind kind, Test test) const {
    Group group;
    for (const Slice& slice : trace_.slices) {
      if (slice.kind == kind && test(slice)) group.push_back(&slice);
    }
    return group;
  }
  Group select(Kind kind) const {
    return select(kind, [](const Slice&) { return true; });
  }

  // One finding for each place in the program.
  std::map<std::pair<TrackId, TextId>, Group> by_site(const Group& group) const {
    return group_by(
        group, [&](const Slice& slice) { return std::pair{trace_.device_of(slice), slice.span}; });
  }

  const std::string& text(TextId id) const { return trace_.texts[id]; }
  std::string quoted(TextId id) const { return "'" + text(id) + "'"; }

  const char* advice(const char* for_cpp, const char* for_python) const {
    return activity_.from_python ? for_python : for_cpp;
  }

  // Its place is the one that holds most of the group.
  Finding& add(const char* kind, const Group& group, std::string title, double cost) {
    std::map<std::pair<TextId, TextId>, std::size_t> places;
    for (const Slice* slice : group) ++places[{slice->span, slice->site}];
    const auto [span, site] =
        std::ranges::max_element(places, {}, [](const auto& entry) { return entry.second; })->first;
    return findings_.emplace_back(
        Finding{.kind = kind,
                .title = std::move(title),
                .cost = cost,
                .count = group.size(),
                .span = text(span),
                .place = frames_of(text(site)),
                .device = activity_.label(trace_.device_of(*group.front()))});
  }

  std::size_t steps_with(const Group& group) const {
    std::set<std::ptrdiff_t> steps;
    for (const Slice* slice : group) steps.insert(activity_.step_at(slice->start));
    steps.erase(-1);
    steps.erase(static_cast<std::ptrdiff_t>(activity_.step_count()));
    return steps.size();
  }

  bool in_most_steps(const Group& group) const {
    return activity_.step_count() >= 4 && 5 * steps_with(group) >= 4 * activity_.step_count();
  }

  std::string frequency(const Group& group) const {
    const std::string times = counted(group.size(), "time");
    if (activity_.step_count() == 0) return times;
    return times + ", in " + count_text(steps_with(group)) + " of " +
           counted(activity_.step_count(), "step");
  }

  bool after_setup(const Slice& slice) const { return activity_.after_setup(slice); }

  // A host wait loses only the time for which the device then has nothing to do, less what a
  // cause of its own explains, such as a slow loader.
  double idle_after(const Group& waits) {
    const auto device = activity_.devices.find(trace_.device_of(*waits.front()));
    if (device == activity_.devices.end()) return 0;
    if (std::exchange(held_up_device_, device->first) != device->first)
      held_up_ = device->second.held_up();
    std::vector<Interval> gaps;
    for (const Slice* wait : waits) {
      const Interval gap = device->second.gap_at(wait->end);
      if (gap.length() > 0) gaps.push_back({std::max(gap.start, wait->start), gap.end});
    }
    const Moments merged(std::move(gaps));
    double idle = 0;
    for (const Interval gap : merged.parts()) idle += real(gap.length() - held_up_.overlap(gap));
    return idle;
  }

  std::string wait_evidence(const Group& waits, double idle) const {
    return "The host waited " + duration_text(total_length(waits)) +
           " in all; the device then stood idle for " + duration_text(idle) +
           " with no other cause.";
  }

  // The compiles of one operator in which one dimension of one operand changed.
  struct Varying {
    TextId op = 0;
    Variation variation;
    std::set<std::int64_t> extents;
    Group compiles;
  };

  // Costliest first.
  std::vector<Varying> varying_dimensions(const Group& compiles) const {
    std::vector<Varying> all;
    for (auto& [key, group] : group_by(compiles, [&](const Slice& slice) {
           const Variation& variation = trace_.variations[slice.value];
           return std::tuple{slice.name, variation.operand, variation.dimension};
         })) {
      Varying varying{group.front()->name, trace_.variations[group.front()->value]};
      if (varying.variation.operand == 0) continue;
      for (const Slice* slice : group)
        varying.extents.insert(trace_.variations[slice->value].extent);
      varying.compiles = std::move(group);
      all.push_back(std::move(varying));
    }
    std::ranges::stable_sort(all, std::greater{},
                             [](const Varying& varying) { return total_length(varying.compiles); });
    return all;
  }

  void recompile() {
    for (const auto& [site, compiles] : by_site(select(Kind::compile))) {
      Group late;
      std::ranges::copy_if(compiles, std::back_inserter(late),
                           [](const Slice* slice) { return slice->after_warmup; });
      const bool warmed_up = !late.empty();
      // A program that declares no warm-up is judged by how many sizes buckets would spare it.
      for (const Varying& varying :
           warmed_up ? std::vector<Varying>{} : varying_dimensions(compiles)) {
        if (varying.extents.size() <
            std::max<std::size_t>(8, 2 * buckets_for(varying.extents).size()))
          continue;
        late.insert(late.end(), varying.compiles.begin(), varying.compiles.end());
      }
      if (!late.empty()) report_recompiles(late, warmed_up);
    }
  }

  void report_recompiles(const Group& compiles, bool warmed_up) {
    const std::string kernels = counted(compiles.size(), "kernel was", "kernels were");
    Finding& finding =
        add("recompile", compiles,
            kernels + (warmed_up ? " compiled after warm-up" : " compiled for ever new shapes"),
            total_length(compiles));
    const std::vector<Varying> dimensions = varying_dimensions(compiles);
    if (dimensions.empty()) {
      const Slice& first = *compiles.front();
      finding.op = text(first.name);
      finding.evidence = {"The first was " + quoted(first.name) + ": " + text(first.cause)};
      finding.fix = advice(
          "Run these operators once, with the same dtypes and layouts, before Device::end_warmup.",
          "Run these operators once, with the same dtypes and layouts, before tenon.end_warmup().");
      return;
    }
    for (std::size_t i = 0; i < std::min<std::size_t>(dimensions.size(), 3); ++i) {
      const auto& [op, variation, extents, group] = dimensions[i];
      const std::string least = std::to_string(*extents.begin());
      finding.evidence.push_back("Dimension " + std::to_string(variation.dimension) +
                                 " of operand " + quoted(variation.operand) + " of " + quoted(op) +
                                 (extents.size() == 1
                                      ? " took the new size " + least
                                      : " took " + counted(extents.size(), "size") + ", from " +
                                            least + " to " + std::to_string(*extents.rbegin())) +
                                 " (" + duration_text(total_length(group)) + " of compiling).");
    }
    const Varying& worst = dimensions.front();
    finding.op = text(worst.op);
    finding.operand = text(worst.variation.operand);
    finding.dimension = worst.variation.dimension;
    finding.buckets = buckets_for(worst.extents);
    finding.fix = "Pad the size that varies up to the buckets " + list_text(finding.buckets) +
                  advice(" (tenon::Buckets), and run each once before Device::end_warmup.",
                         " (tenon.Buckets), and run each once before tenon.end_warmup().");
  }

  void host_fallback() {
    for (const auto& [key, group] : group_by(select(Kind::fallback), [&](const Slice& slice) {
           return std::tuple{trace_.device_of(slice), slice.name, slice.cause};
         })) {
      const Slice& first = *group.front();
      Finding& finding =
          add("host_fallback", group, quoted(first.name) + " runs on the host, not on the device",
              total_length(group));
      finding.op = text(first.name);
      finding.shapes = text(trace_.calls[first.call].shapes);
      finding.evidence = {"The plugin declined it: " + text(first.cause),
                          "It ran " + frequency(group) +
                              ". Each waits for the operands and copies them both ways."};
      finding.fix = advice(
          "Use a dtype or an operator that the plugin takes (`tenon ops DEVICE` lists them), or "
          "run a kernel of your own with Stream::submit.",
          "Use a dtype or an operator that the device takes, or give it a kernel with "
          "tenon.implements.");
    }
  }

  void device_sync() {
    for (auto [site, syncs] : by_site(select(Kind::device_sync))) {
      // Outside the main loop, waiting for several busy streams is what the call is for.
      if (!in_most_steps(syncs))
        std::erase_if(syncs, [](const Slice* slice) { return slice->value > 1; });
      if (syncs.size() < 3) continue;
      const auto lone =
          std::ranges::count_if(syncs, [](const Slice* slice) { return slice->value <= 1; });
      Finding& finding =
          add("device_sync", syncs,
              "The whole device is synchronised where a stream's wait would do", idle_after(syncs));
      finding.evidence = {"Device::synchronize was called " + frequency(syncs) + "; in " +
                              count_text(lone) + " of those calls at most one stream had work.",
                          wait_evidence(syncs, finding.cost)};
      finding.fix = advice(
          "Remove the call: Tenon orders commands and host reads itself. Where the host must wait, "
          "use Stream::synchronize or Event::wait.",
          "Remove the call of synchronize(): Tenon orders commands and host reads itself.");
    }
  }

  void redundant_wait() {
    for (const auto& [site, waits] :
         by_site(select(Kind::explicit_wait, [](const Slice& slice) { return slice.redundant; }))) {
      Finding& finding =
          add("redundant_wait", waits, "Stream::wait asks for an order that already holds", 0);
      finding.evidence = {"It happened " + frequency(waits) + ". The first was " +
                          quoted(waits.front()->name) + "."};
      finding.fix =
          "Remove the wait and the Stream::record that feeds it. Tenon places the waits that "
          "tensors need.";
    }
  }

  void host_read() {
    const Group reads = select(Kind::host_wait, [&](const Slice& slice) {
      return slice.drains && !slice.internal && text(slice.name) == host_read_name;
    });
    for (const auto& [site, group] : by_site(reads)) {
      if (activity_.step_count() == 0 ? group.size() < 50 : !in_most_steps(group)) continue;
      Finding& finding =
          add("host_read", group, "The host reads a result in every step, which drains the stream",
              idle_after(group));
      finding.evidence = {"The host read the newest result of '" +
                              trace_.tracks[group.front()->place].name + "' " + frequency(group) +
                              ".",
                          wait_evidence(group, finding.cost)};
      finding.fix = advice(
          "Start the copy with tenon::download and read it one step later, or keep the value on "
          "the device and read it every few dozen steps. If the next step needs the value, as in "
          "decoding, feed it from the device.",
          "Keep the value on the device, and call .item() or .cpu() every few dozen steps. If the "
          "next step needs it, as in generate(), a larger batch spreads the wait.");
    }
  }

  void pageable_copy() {
    const Group chunks = select(Kind::staging, [&](const Slice& slice) {
      return !slice.internal && slice.value >= 64 << 10 && after_setup(slice);
    });
    for (const auto& [site, group] : by_site(chunks)) {
      if (activity_.step_count() < 2 ? group.size() < 16 : steps_with(group) < 3) continue;
      Finding& finding = add("pageable_copy", group, "Large copies go through pageable memory",
                             total_length(group));
      finding.evidence = {"The host copied " + bytes_text(total_value(group)) +
                          " a second time, to stage it in pinned memory: " + frequency(group) +
                          "."};
      finding.fix = advice(
          "Fill a tensor from tenon::empty_pinned and pass it to tenon::copy, read results from "
          "tenon::download, or feed batches with a Loader.",
          "Give the DataLoader pin_memory=True, and copy with non_blocking=True.");
    }
  }

  void loader_starved() {
    const Group all =
        select(Kind::loader_stall, [&](const Slice& slice) { return after_setup(slice); });
    std::map<TrackId, std::vector<TrackId>> working_devices;  // by process
    for (const auto& [id, device] : activity_.devices) {
      if (!device.work.empty()) working_devices[trace_.tracks[id].process].push_back(id);
    }
    for (const auto& [key, stalls] :
         group_by(all, [](const Slice& slice) { return std::pair{slice.track, slice.span}; })) {
      // A stall loses nothing while the device works off its queue, so the least idle one counts.
      std::optional<double> idle;
      TrackId starved = 0;
      for (const TrackId id : working_devices[trace_.tracks[key.first].process]) {
        const DeviceActivity& device = activity_.devices.at(id);
        double sum = 0;
        for (const Slice* stall : stalls)
          sum += real(device.idle_within({stall->start, stall->end}));
        if (idle && *idle <= sum) continue;
        idle = sum;
        starved = id;
      }
      if (stalls.size() < 3 || !idle ||
          *idle < 0.05 * real(activity_.devices.at(starved).window.length()))
        continue;
      Finding& finding =
          add("loader_starved", stalls, "The device waits for the data loader", *idle);
      finding.device = activity_.label(starved);
      finding.evidence = {"The next batch was not ready " + frequency(stalls) + ".",
                          "Those waits took " + duration_text(total_length(stalls)) +
                              ", and the device was idle for " + duration_text(*idle) +
                              " of that."};
      finding.fix =
          "Give the loader more workers, or make its source cheaper (decode and cache the samples "
          "once). A greater depth helps only if the source is uneven.";
    }
  }

  void launch_bound() {
    const auto eager = [&](const Slice& slice) {
      return !slice.replayed && !slice.copy && !slice.internal && after_setup(slice);
    };
    const auto device_of = [&](const Slice& slice) { return trace_.device_of(slice); };
    auto launches = group_by(select(Kind::launch, eager), device_of);
    for (const auto& [id, kernels] : group_by(select(Kind::kernel, eager), device_of)) {
      const std::size_t steps = std::max<std::size_t>(activity_.step_count(), 2) - 1;
      if (launches[id].empty() || kernels.size() < std::max<std::size_t>(500, 10 * steps)) continue;
      const DeviceActivity& device = activity_.devices.at(id);
      double gaps = 0;
      std::vector<std::int64_t> lengths;
      for (const Slice* kernel : kernels) {
        const Interval gap = device.gap_at(kernel->start - 1);
        if (gap.length() <= launch_gap) gaps += real(gap.length());
        lengths.push_back(kernel->length());
      }
      const Spread time = spread_of(lengths);
      const double busy = real(device.busy.overlap(
          {activity_.step_count() < 2 ? 0 : activity_.marks[1], device.window.end}));
      if (time.median > 20'000 || gaps < 0.25 * (gaps + busy)) continue;
      Finding& finding = add("launch_bound", launches[id],
                             "Kernels finish faster than they can be launched", gaps);
      finding.evidence = {
          counted(kernels.size(), "kernel was", "kernels were") +
              " launched one by one, with a median length of " + duration_text(time.median) + ".",
          "They ran for " + duration_text(time.total) +
              ", and the short gaps before them add up to " + duration_text(gaps) + "."};
      finding.fix = advice(
          "Capture the step as a graph (tenon::capture or tenon::GraphCache) and replay it, or "
          "give each kernel more work.",
          "Wrap the model in torch.compile, which replays it as a graph, or use a larger batch.");
    }
  }

  void allocator_churn() {
    const auto late = [&](const Slice& slice) { return after_setup(slice); };
    const auto device_of = [&](const Slice& slice) { return trace_.device_of(slice); };
    auto all_allocations = group_by(select(Kind::driver_allocation, late), device_of);
    for (auto [id, frees] : group_by(select(Kind::driver_free, late), device_of)) {
      // A cache that grows, and is emptied at the end, is no churn.
      Group& allocations = all_allocations[id];
      std::int64_t first_free = INT64_MAX;
      std::int64_t last_allocation = 0;
      for (const Slice* slice : frees) first_free = std::min(first_free, slice->start);
      for (const Slice* slice : allocations)
        last_allocation = std::max(last_allocation, slice->start);
      std::erase_if(allocations, [&](const Slice* slice) { return slice->start < first_free; });
      std::erase_if(frees, [&](const Slice* slice) { return slice->start > last_allocation; });
      if (std::min(allocations.size(), frees.size()) < 8) continue;
      Finding& finding = add("allocator_churn", allocations,
                             "Memory goes back to the driver and is allocated again",
                             total_length(allocations) + total_length(frees));
      finding.evidence = {"The driver was asked for memory " + frequency(allocations) + ", " +
                              bytes_text(total_value(allocations)) + " in all.",
                          "In between, " + bytes_text(total_value(frees)) + " went back in " +
                              counted(frees.size(), "call") + "."};
      finding.fix = advice(
          "Keep Device::trim out of the loop, raise TENON_MEMORY_LIMIT, leave TENON_GC at its "
          "default, or pad sizes to buckets so that blocks are reused.",
          "Keep empty_cache() out of the loop, raise TENON_MEMORY_LIMIT, or pad sizes with "
          "tenon.Buckets so that blocks are reused.");
    }
  }

  const Trace& trace_;
  const Activity& activity_;
  std::vector<Finding> findings_;
  // Of the last device that was asked about, since a rule goes through its sites device by device.
  TrackId held_up_device_ = 0;
  Moments held_up_;
};

}  // namespace

std::vector<Finding> find_idle_time(const Trace& trace, const Activity& activity) {
  return Rules(trace, activity).apply();
}

}  // namespace tenon::profiler
