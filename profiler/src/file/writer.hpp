#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "file/vocabulary.hpp"

namespace tenon::profiler {

// Writes a Perfetto trace packet by packet. Times are nanoseconds of CLOCK_BOOTTIME. Slices of one
// track must nest. Texts may be any bytes. A failed write throws Error.
class TraceWriter {
 public:
  using Track = std::uint64_t;
  enum class Name : std::uint32_t {};
  enum class Value : std::uint32_t {};  // of an annotation; 0 is the empty text

  // An annotation. Zeros and empty texts are left out of the file.
  struct Field {
    Field(Key name, std::int64_t value) : key(name), number(value) {}
    Field(Key name, std::string_view value) : key(name), text(value) {}
    Field(Key name, Value value) : key(name), interned(value) {}
    Key key;
    Value interned{};
    std::int64_t number = 0;
    std::string_view text;
  };
  using Fields = std::initializer_list<Field>;

  struct Totals {
    std::uint64_t kept = 0;
    std::uint64_t dropped = 0;
    bool capped = false;             // the size cap was reached
    std::optional<int> exit_status;  // none while the program runs
    std::int64_t overhead = 0;       // see Key
    std::int64_t background_cost = 0;
  };

  // A file that is already there keeps its contents until the first flush.
  TraceWriter(const std::string& path, std::int64_t start_time);
  ~TraceWriter();

  // Moves the start to after a delay. Call it before the first event.
  void restart(std::int64_t time);

  Track add_process(int pid, const std::vector<std::string>& arguments);
  Track add_thread(int pid, int tid, std::string_view name);
  // `timing` is "plugin", "events" or "host".
  Track add_device(Track process, std::string_view name, std::string_view description,
                   std::string_view timing);
  // A stream or an engine.
  Track add_lane(Track device, std::string_view name);
  Track add_counter(Track parent, std::string_view name, bool of_bytes);

  Name intern(std::string_view text);
  Value intern_value(std::string_view text);

  // A `flow` other than 0 draws an arrow from a launch to the device's work with the same one.
  void begin(Track track, std::int64_t time, Kind kind, Name name, Fields fields = {},
             std::uint64_t flow = 0);
  void end(Track track, std::int64_t time, Fields fields = {});
  void instant(Track track, std::int64_t time, Kind kind, Name name, Fields fields = {});
  void counter(Track track, std::int64_t time, double value);

  std::uint64_t size() const;
  void flush();
  // A file without this last packet counts as cut off.
  void finish(std::int64_t time, const Totals& totals);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::profiler
