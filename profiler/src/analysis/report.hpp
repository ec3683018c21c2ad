// What a trace says, ready to be shown. Times are nanoseconds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "file/trace.hpp"

namespace tenon::profiler {

struct Spread {
  std::uint64_t count = 0;
  double total = 0, min = 0, median = 0, p90 = 0, p99 = 0, max = 0;
};

// Reorders `durations`.
Spread spread_of(std::vector<std::int64_t>& durations);

// All slices of one kind and name.
struct Row {
  std::string name;
  Kind kind = Kind::unknown;
  std::string device;  // for the device's work
  Spread time;
  double share = 0;  // of all devices' work; for the host's rows, of the recording
  // For the device's work, where the trace has them.
  std::string shapes;
  double operations = 0, bytes = 0;
};

// The device's time that was queued within a span, an origin or a kernel's name.
struct Frame {
  std::string name;
  double time = 0;
  std::vector<Frame> inner{};  // longest first
};

struct Place {
  std::vector<std::string> frames;  // outermost first
  std::uint64_t count = 0;
  double time = 0;
};

// Calls for which the plugin had no kernel.
struct MissingKernel {
  std::string route;  // "fallback" or "lowering"
  std::string name, shapes, device, reason;
  std::uint64_t count = 0;  // of calls for a fallback, and of kernels for a lowering
  double time = 0;
};

struct Finding {
  std::string kind;
  std::string title;
  double cost = 0;
  std::uint64_t count = 0;
  std::string span;                // empty outside the user's spans
  std::vector<std::string> place;  // all the spans and origins, outermost first
  std::string device;
  std::vector<std::string> evidence;
  std::string fix;
  std::string op;  // for a recompile, a fallback or wasted work
  std::string shapes;
  // For a recompile with another shape.
  std::string operand;
  std::int64_t dimension = 0;
  std::vector<std::int64_t> buckets;
};

struct Point {
  double x = 0;
  double y = 0;
};
// At most a few hundred points, however long the run.
using Series = std::vector<Point>;

// The page shows this many devices.
inline constexpr std::size_t charted_devices = 8;

struct DeviceSummary {
  struct Idle {
    std::string cause;  // for programs
    std::string label;  // for people
    double time = 0;
  };
  struct Copies {
    Kind direction = Kind::upload;
    std::uint64_t count = 0;
    double bytes = 0, time = 0;
    double overlapped = 0;  // of `time`, while a kernel ran
  };
  // Allocations of one size, made in one span, that were live at the peak.
  struct Holding {
    std::string span;
    std::uint64_t count = 0;
    double bytes_each = 0;
  };

  std::string name, description, timing;
  double window = 0;  // from the device's first use to its last
  double busy = 0;
  std::vector<Idle> idle;  // longest first
  std::vector<Copies> copies;

  double peak_live = 0, peak_reserved = 0, peak_time = 0;
  std::vector<Holding> holdings;  // largest first
  double held_earlier = 0;        // bytes at the peak whose allocation the trace lacks

  Series utilisation, live, reserved;  // over time; empty past the charted devices
};

// One stretch of the run, with a row for each depth of each thread and for each lane.
struct Timeline {
  struct Item {
    std::int64_t start = 0, end = 0;
    Kind kind = Kind::unknown;
    std::string name, detail;
    std::uint64_t merged = 1;  // slices too short to tell apart
  };
  struct Line {
    std::string label;
    int depth = 0;
    std::vector<Item> items;
  };

  std::string label;       // why it is shown, such as "typical"
  std::int64_t step = -1;  // its index, or -1 for the whole run
  std::int64_t start = 0, end = 0;
  std::vector<Line> lines;
};

struct Report {
  struct Counter {
    std::string name;
    Series values;
  };

  std::string command;
  double duration = 0;
  std::uint64_t events = 0, dropped = 0, processes = 0;
  bool complete = false;
  bool capped = false;  // the trace reached its --max-size
  std::optional<int> exit_status;
  std::vector<std::string> warnings;

  // Costliest first. The minor ones cost too little to be worth a change.
  std::vector<Finding> findings, minor_findings;
  std::vector<Row> operators, shapes, spans,
      host;  // each by total, largest first, like the next two
  std::vector<Place> places;
  std::vector<MissingKernel> work_list;
  Frame flame;
  double overhead = 0, background_cost = 0;  // see Key
  std::vector<DeviceSummary> devices;
  Spread steps;
  Series step_medians, step_maxima;  // over the step's number
  std::vector<Counter> counters;
  std::vector<Timeline> timelines;  // at least one
};

// The first timeline is of that step, counted from 1, or else of a typical one.
Report analyse(const Trace& trace, std::optional<std::size_t> step = {});

}  // namespace tenon::profiler
