// A trace in memory, and the reader that makes one from a file.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "file/vocabulary.hpp"

namespace tenon::profiler {

using TextId = std::uint32_t;   // an index into Trace::texts; 0 is the empty text
using TrackId = std::uint32_t;  // an index into Trace::tracks; 0 is no track

struct Track {
  enum class Role : std::uint8_t { other, process, thread, device, lane, counter };
  Role role = Role::other;
  std::string name;
  int number = 0;  // the pid or tid
  TrackId process = 0;
  TrackId device = 0;  // of a lane; a device's own id
  std::string detail;  // a process's command line, or a device's description
  std::string timing;  // of a device
};

// Times are nanoseconds from the start of the recording. An instant has no length.
struct Slice {
  std::int64_t start = 0;
  std::int64_t end = 0;
  // Bytes, nodes, busy streams or a rank; for a compile, an index into `variations`.
  std::int64_t value = 0;
  TextId name = 0;
  TextId cause = 0;
  TextId span = 0;         // the user's innermost span around it
  TextId site = 0;         // see Key; where the trace has none, the span
  std::uint32_t call = 0;  // an index into `calls`
  TrackId track = 0;
  TrackId place = 0;  // the stream or device that it concerns
  Kind kind = Kind::unknown;
  std::uint8_t depth = 0;
  bool drains : 1 = false;
  bool after_warmup : 1 = false;
  bool redundant : 1 = false;
  bool replayed : 1 = false;
  bool copy : 1 = false;      // a launch of a copy
  bool internal : 1 = false;  // part of a fallback, host step, save or load
  bool layout : 1 = false;    // these three as in Key
  bool chained : 1 = false;
  bool repeated : 1 = false;

  std::int64_t length() const { return end - start; }
};
static_assert(sizeof(Slice) == 56, "the size of a slice sets the memory that a report needs");

// What a kernel or a fallback was given. The first is empty, for all that the trace does not say.
struct Call {
  TextId shapes = 0;
  std::int64_t operations = 0;
  std::int64_t used = 0;  // of the `padded` rows
  std::int64_t padded = 0;

  auto operator<=>(const Call&) const = default;
};

// How a compile's shapes differed from an earlier one's. No operand: they did not.
struct Variation {
  TextId operand = 0;
  std::int64_t dimension = 0;
  std::int64_t extent = 0;
};

struct MemoryChange {
  std::int64_t time, id, bytes, live, reserved;  // `bytes` is negative for a free
  TrackId device;
  TextId span;
};

struct CounterSample {
  std::int64_t time;
  double value;
  TrackId track;
};

struct Trace {
  std::vector<std::string> texts{""};
  std::vector<Track> tracks{Track{}};
  std::deque<Slice> slices;  // in order of start on each track
  std::vector<Variation> variations;
  std::vector<Call> calls{1};
  std::deque<MemoryChange> memory;  // in order of time
  std::deque<CounterSample> counters;

  std::int64_t duration = 0;
  std::uint64_t dropped = 0;
  std::int64_t overhead = 0;  // these two as in Key
  std::int64_t background_cost = 0;
  bool capped = false;
  std::optional<int> exit_status;  // none if the program outlasts the trace
  bool complete = false;

  std::uint64_t event_count() const { return slices.size() + memory.size() + counters.size(); }
  // The device that a slice concerns, or 0.
  TrackId device_of(const Slice& slice) const { return tracks[slice.place].device; }
};

// Reads a trace that is cut off as far as it goes. Throws Error if the bytes are no trace of
// Tenon's, are damaged, or go past a limit; `name` is for that message. `progress` is now and then
// given the number of bytes read.
Trace read_trace(std::istream& input, const std::string& name,
                 const std::function<void(std::uint64_t)>& progress = {});
Trace read_trace(const std::string& path, const std::function<void(std::uint64_t)>& progress = {});

}  // namespace tenon::profiler
