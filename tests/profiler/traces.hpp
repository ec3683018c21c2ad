// Making traces with exact times, and looking into traces and reports.
#pragma once

#include <algorithm>

#include "analysis/report.hpp"
#include "file/writer.hpp"
#include "support/support.hpp"

namespace tenon::profiler {

using tenon::testing::build_dir;
using tenon::testing::Outcome;
using tenon::testing::read_file;
using tenon::testing::run;
using tenon::testing::source_dir;
using tenon::testing::TempDir;
using tenon::testing::thrown_by;
using tenon::testing::write_file;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline constexpr std::int64_t us = 1000;
inline constexpr std::int64_t ms = 1000 * us;

// One thread that feeds one device. `now` is the thread's time.
class Synthetic {
 public:
  using Fields = TraceWriter::Fields;

  std::int64_t now = 0;
  const TempDir dir;
  const std::string path = dir / "synthetic.pftrace";
  TraceWriter writer{path, 0};
  const TraceWriter::Track process = writer.add_process(1, {"synthetic"});
  const TraceWriter::Track thread = writer.add_thread(1, 1, "main");
  const TraceWriter::Track device = writer.add_device(process, "test:0", "Synthetic", "plugin");
  const TraceWriter::Track compute = writer.add_lane(device, "compute");
  const TraceWriter::Track transfer = writer.add_lane(device, "transfer");
  const TraceWriter::Field on_compute{Key::track, static_cast<std::int64_t>(compute)};
  const TraceWriter::Field on_device{Key::track, static_cast<std::int64_t>(device)};

  void mark(Kind kind = Kind::step, Fields fields = {}) {
    writer.instant(thread, now, kind, writer.intern(name_of(kind)), fields);
  }
  void open(Kind kind, std::string_view name, Fields fields = {}) {
    writer.begin(thread, now, kind, writer.intern(name), fields);
  }
  void close() { writer.end(thread, now); }
  // The thread spends `length` on it.
  void host(Kind kind, std::string_view name, std::int64_t length, Fields fields = {}) {
    open(kind, name, fields);
    now += length;
    close();
  }
  // Launched now, and started at once.
  void kernel(std::string_view name, std::int64_t length, bool replayed = false) {
    host(Kind::launch, name, 0, {on_compute, {Key::replayed, replayed}});
    work(compute, Kind::kernel, name, length, {{Key::replayed, replayed}});
  }
  void work(TraceWriter::Track lane, Kind kind, std::string_view name, std::int64_t length,
            Fields fields = {}) {
    writer.begin(lane, now, kind, writer.intern(name), fields);
    writer.end(lane, now + length);
  }

  // `count` steps inside the span "loop". `body` is given the step's number.
  template <typename Body>
  Synthetic& steps(int count, Body body) {
    open(Kind::span, "loop");
    for (int step = 0; step < count; ++step) {
      mark();
      body(*this, step);
    }
    mark();
    close();
    return *this;
  }

  const std::string& finish() {
    writer.finish(now, {});
    return path;
  }
  Report report() { return analyse(read_trace(finish())); }
};

inline std::vector<Slice> slices_of(const Trace& trace, Kind kind, std::string_view name = {}) {
  std::vector<Slice> found;
  for (const Slice& slice : trace.slices) {
    if (slice.kind == kind && (name.empty() || trace.texts[slice.name] == name))
      found.push_back(slice);
  }
  return found;
}

// The minor ones too.
inline std::vector<Finding> all_findings(const Report& report) {
  std::vector<Finding> all = report.findings;
  all.insert(all.end(), report.minor_findings.begin(), report.minor_findings.end());
  return all;
}

inline std::vector<std::string> kinds_found(const Report& report) {
  std::vector<std::string> kinds;
  for (const Finding& finding : all_findings(report)) kinds.push_back(finding.kind);
  return kinds;
}

inline Outcome prof(std::vector<std::string> words) {
  words.insert(words.begin(), build_dir() / "bin/tenon-prof");
  return run(words);
}

}  // namespace tenon::profiler
