// Where the device's time came from: the tree of places, and the calls that lack a kernel.
#include <ranges>
#include <tuple>

#include "analysis/activity.hpp"
#include "rings/ring_format.hpp"

namespace tenon::profiler {
namespace {

using detail::rings::lowering_prefix;

struct Total {
  std::uint64_t count = 0;
  double time = 0;

  void add(const Total& more) {
    count += more.count;
    time += more.time;
  }
};

struct Branch {
  double time = 0;
  std::map<std::string, Branch> inner;
};

Frame frame_of(std::string name, const Branch& branch) {
  Frame frame{std::move(name), branch.time};
  for (const auto& [inner_name, inner] : branch.inner)
    frame.inner.push_back(frame_of(inner_name, inner));
  std::ranges::stable_sort(frame.inner, std::greater{}, &Frame::time);
  return frame;
}

}  // namespace

std::vector<std::string> frames_of(std::string_view site) {
  constexpr std::size_t most = 64;
  std::vector<std::string> frames;
  for (const auto line : std::views::split(site, '\n'))
    frames.emplace_back(line.begin(), line.end());
  if (frames.size() > most) frames.erase(frames.begin(), frames.end() - most);
  return frames;
}

void attribute(const Trace& trace, const Activity& activity, Report& report) {
  std::map<std::tuple<TextId, TextId, TrackId>, Total> by_site;
  for (const auto& [id, device] : activity.devices) {
    for (const Slice* slice : device.work) {
      if (device.counts(*slice))
        by_site[{slice->site, slice->name, id}].add({1, static_cast<double>(slice->length())});
    }
  }
  // By route, operator, shapes, device and reason.
  std::map<std::array<std::string, 5>, Total> missing;
  for (const Slice& slice : trace.slices) {
    if (slice.kind != Kind::fallback) continue;
    missing[{"fallback", trace.texts[slice.name], trace.texts[trace.calls[slice.call].shapes],
             activity.label(trace.device_of(slice)), trace.texts[slice.cause]}]
        .add({1, static_cast<double>(slice.length())});
  }

  Branch root;
  std::map<std::vector<std::string>, Total> places;
  for (const auto& [key, total] : by_site) {
    const auto [site, name, device] = key;
    std::vector<std::string> frames = frames_of(trace.texts[site]);
    const auto lowering = std::ranges::find_if(
        frames, [](const std::string& frame) { return frame.starts_with(lowering_prefix); });
    if (lowering != frames.end()) {
      const std::string call = lowering->substr(lowering_prefix.size());
      const std::size_t colon = std::min(call.find(": "), call.size());
      missing[{"lowering", call.substr(0, colon), call.substr(std::min(colon + 2, call.size())),
               activity.label(device), ""}]
          .add(total);
      frames.erase(lowering, frames.end());
    }
    places[frames].add(total);
    frames.push_back(trace.texts[name]);
    Branch* branch = &root;
    root.time += total.time;
    for (const std::string& frame : frames) (branch = &branch->inner[frame])->time += total.time;
  }
  report.flame = frame_of("all", root);
  for (const auto& [frames, total] : places)
    report.places.push_back({frames, total.count, total.time});
  std::ranges::stable_sort(report.places, std::greater{}, &Place::time);
  for (const auto& [key, total] : missing) {
    report.work_list.push_back({key[0], key[1], key[2], key[3], key[4], total.count, total.time});
  }
  std::ranges::stable_sort(report.work_list, std::greater{}, &MissingKernel::time);
}

}  // namespace tenon::profiler
