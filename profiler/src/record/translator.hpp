#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "file/writer.hpp"
#include "record/sites.hpp"
#include "record/waste.hpp"
#include "rings/ring_format.hpp"

namespace tenon::profiler {

namespace rings = detail::rings;

// The file that all processes share, and its size cap.
struct Output {
  TraceWriter writer;
  std::uint64_t max_bytes;
  TraceWriter::Totals totals;
  std::uint64_t last_flow = 0;
  std::uint64_t open_slices = 0;

  // Room stays for one more event with its names, the ends of open slices, and the last packet.
  bool full() { return totals.capped |= writer.size() + 32 * open_slices + 8192 > max_bytes; }

  // Counts an event as kept or dropped.
  bool admit() {
    ++(full() ? totals.dropped : totals.kept);
    return !totals.capped;
  }
};

// Turns one process's declarations and records into events of the trace.
class Translator {
 public:
  explicit Translator(Output& output) : output_(output), writer_(output.writer) {}

  void declare(const rings::Declaration& declaration, std::string bytes);
  // A record of thread ring `ring`, at `time` by the host's clock.
  void take_host(std::uint32_t ring, const rings::Record& record, std::int64_t time);
  // A record of a device's ring. Its command's record must have been taken.
  void take_work(const rings::Record& record);
  // Ends what the process left open.
  void close(std::int64_t time);

 private:
  using Track = TraceWriter::Track;
  using Name = TraceWriter::Name;

  struct Text {
    std::string bytes;
    Name name{};                 // once it has been used as one
    TraceWriter::Value value{};  // likewise
  };

  // Slices of a track must nest, so work that overlaps spills onto further tracks.
  struct Lanes {
    struct Lane {
      Track track;
      std::int64_t free_at;
    };
    std::string name;
    std::vector<Lane> lanes;
    bool in_order = false;  // as a stream is, and an engine need not be
  };

  // A device or a stream.
  struct Place {
    std::uint32_t device = 0;
    Track track = 0;
    Lanes work;
    Lanes graph_nodes;
    // Of a device.
    bool host_timed = false;
    std::map<std::uint64_t, Lanes> engines;
    Track live = 0, cached = 0, reserved = 0;
    std::int64_t last_reserved = -1;
  };

  struct Launch {
    std::uint64_t correlation = 0;
    std::uint64_t flow = 0;
    std::int64_t time = 0;
    std::uint64_t detail = 0;
    std::uint32_t stream = 0;
    Name name{};
    std::uint32_t description = 0;
    Sites::Id site = 0;
    std::shared_ptr<Paddings> paddings{};
    Kind kind = Kind::kernel;
    bool replayed = false;
    bool repeated = false;
    bool chained = false;
  };

  struct Open {
    bool written;
    bool replaying;
    Sites::Id site;
    std::uint64_t host_timed_command;  // its correlation, or 0
  };

  struct Thread {
    Track track = 0;
    std::int64_t last_time = 0;
    std::vector<Open> open;
    Paddings paddings;
    std::shared_ptr<Paddings> shared_paddings;  // a copy for launches; null if it is empty
    std::deque<Launch> launches;                // the most recent, by correlation
  };

  const std::string& text(std::uint64_t id) const;
  Name name(std::uint64_t id);
  Name name(Kind kind) { return writer_.intern(name_of(kind)); }
  TraceWriter::Value value(std::uint64_t id);
  TraceWriter::Field site_field(Sites::Id site);
  rings::Description description(std::uint32_t id, std::uint64_t index = 0) const;
  Place& place(std::uint64_t id);
  std::int64_t track_field(std::uint32_t id) { return static_cast<std::int64_t>(place(id).track); }

  void begin(Thread& thread, const rings::Record& record, std::int64_t time);
  void begin_command(Thread& thread, const rings::Record& record, std::int64_t time);
  void end(Thread& thread, std::int64_t time, std::uint64_t bytes);
  void instant(Thread& thread, const rings::Record& record, std::int64_t time);
  void memory(const Thread& thread, const rings::Record& record, std::int64_t time);

  Launch* find_launch(std::uint64_t correlation);
  void write_work(Place& device, Lanes& lanes, const Launch& launch, const rings::Description& call,
                  std::int64_t start, std::int64_t end);

  Output& output_;
  TraceWriter& writer_;
  int pid_ = 0;
  Track process_ = 0;
  std::vector<Text> texts_{1};
  std::unordered_map<std::uint64_t, Place> places_;
  std::unordered_map<std::uint64_t, Track> counters_;
  std::map<std::uint32_t, Thread> threads_;
  Sites sites_;
  Precedents precedents_;
  Name allocate_name_{}, free_name_{};
};

}  // namespace tenon::profiler
