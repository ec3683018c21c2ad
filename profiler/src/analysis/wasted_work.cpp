// The rules that look at what a device computes, and not at when it stands idle.
// docs/profiling.md states their thresholds.
#include <tuple>

#include "analysis/activity.hpp"
#include "rings/ring_format.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

double length_of(const Slice& slice) { return static_cast<double>(slice.length()); }

// A lowering's steps are for the plugin's author, and joining tensors is no needless copy.
bool is_programs_own(const Trace& trace, const Slice& slice) {
  const std::string& site = trace.texts[slice.site];
  return site.find(detail::rings::lowering_prefix) == std::string::npos &&
         !site.ends_with("aten::cat");
}

struct Rule {
  const char* kind;
  const char* title;
  double least_share;  // of the device's work
  // How much of a kernel's time the cure would save.
  double (*waste)(const Slice& slice, const Call& call);
  const char* cure;
  const char* python_cure;
  bool blames_calls = true;  // and not their operands
};

constexpr Rule rules[]{
    {"repeated_work", "The same results are computed again from inputs that have not changed", 0.1,
     [](const Slice& slice, const Call&) { return slice.repeated ? length_of(slice) : 0; },
     "Compute them once, outside the loop, and keep the results.",
     "Compute them once, in __init__ or outside the loop, and keep the results in a buffer.",
     false},
    {"layout_copies", "Much of the device's time goes into copies and casts", 0.25,
     [](const Slice& slice, const Call&) {
       return slice.layout && !slice.repeated ? length_of(slice) : 0;
     },
     "Pass strided views to operators as they are, in place of tenon::contiguous, and keep each "
     "tensor in the dtype in which it is used.",
     "Drop .contiguous() where the next operator takes a view, and keep each tensor in the dtype "
     "and memory format in which it is used."},
    {"padding", "Most of what these kernels compute is padding", 0.25,
     [](const Slice& slice, const Call& call) {
       const bool dominates = call.padded >= 32 && 2 * call.used < call.padded;
       return dominates ? length_of(slice) * (1 - static_cast<double>(call.used) /
                                                      static_cast<double>(call.padded))
                        : 0;
     },
     "Add smaller sizes to your tenon::Buckets, or batch samples of like length together.",
     "Add smaller sizes to your tenon.Buckets, or batch samples of like length together.", false},
    {"unfused_chain", "Elementwise kernels hand their results to each other through memory", 0.25,
     [](const Slice& slice, const Call&) {
       return slice.chained && !slice.repeated ? length_of(slice) : 0;
     },
     "Write the chain as one expression (tenon/map.hpp), or capture it with Fusion::maps.",
     "Wrap the module or the function in torch.compile, which makes each chain one kernel."},
};

// The kernels of one name and shape that a rule objects to.
struct Culprit {
  const Slice* first = nullptr;
  double waste = 0;
  std::uint64_t count = 0;
  std::map<TextId, double> sites;
};

std::string evidence_of(const Trace& trace, const Culprit& culprit) {
  const Call& call = trace.calls[culprit.first->call];
  std::string text = "'" + std::string(operator_of(trace, *culprit.first)) + "' on " +
                     trace.texts[call.shapes] + ": " + counted(culprit.count, "time") + ", " +
                     duration_text(culprit.waste);
  if (culprit.sites.size() > 1) text += ", from " + counted(culprit.sites.size(), "place");
  return text + ".";
}

std::optional<Finding> apply(const Rule& rule, const Trace& trace, const Activity& activity,
                             const DeviceActivity& device) {
  std::map<std::pair<std::string_view, TextId>, Culprit> by_shape;
  Finding finding{.kind = rule.kind, .title = rule.title, .device = device.label};
  double all = 0;
  for (const Slice* slice : device.work) {
    if (!activity.after_setup(*slice) || !device.counts(*slice)) continue;
    all += length_of(*slice);
    const Call& call = trace.calls[slice->call];
    const double waste = rule.waste(*slice, call);
    if (waste == 0 || (rule.blames_calls && !is_programs_own(trace, *slice))) continue;
    Culprit& culprit = by_shape[{operator_of(trace, *slice), call.shapes}];
    if (culprit.count++ == 0) culprit.first = slice;
    culprit.waste += waste;
    culprit.sites[slice->site] += waste;
  }
  // What runs once or twice is setting up, even where no step says so.
  std::vector<Culprit> culprits;
  for (auto& [key, culprit] : by_shape) {
    if (culprit.count < 3) continue;
    finding.cost += culprit.waste;
    finding.count += culprit.count;
    culprits.push_back(std::move(culprit));
  }
  if (culprits.empty() || finding.cost < rule.least_share * all) return std::nullopt;

  std::ranges::stable_sort(culprits, std::greater{}, &Culprit::waste);
  const Culprit& worst = culprits.front();
  const Call& call = trace.calls[worst.first->call];
  finding.place =
      frames_of(trace.texts[std::ranges::max_element(worst.sites, {}, [](const auto& entry) {
                              return entry.second;
                            })->first]);
  finding.span = finding.place.empty() ? "" : finding.place.back();
  finding.op = operator_of(trace, *worst.first);
  finding.shapes = trace.texts[call.shapes];
  finding.fix = activity.from_python ? rule.python_cure : rule.cure;
  finding.evidence = {"That is " + percent_text(finding.cost / all) + " of the device's work."};
  if (finding.kind == "padding") {
    finding.evidence.push_back("A size of " + count_text(call.used) + " was padded to " +
                               count_text(call.padded) + ".");
  }
  culprits.resize(std::min<std::size_t>(culprits.size(), 3));
  for (const Culprit& culprit : culprits) finding.evidence.push_back(evidence_of(trace, culprit));
  return finding;
}

}  // namespace

std::vector<Finding> find_wasted_work(const Trace& trace, const Activity& activity) {
  std::vector<Finding> findings;
  for (const auto& [id, device] : activity.devices) {
    for (const Rule& rule : rules) {
      if (auto finding = apply(rule, trace, activity, device))
        findings.push_back(std::move(*finding));
    }
  }
  return findings;
}

}  // namespace tenon::profiler
