// TENON_CHECK: watches what the core gives the plugin. It shares no bookkeeping with the core: it
// has its own clocks, and tracks memory by byte range. Any thread may call it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tenon/hal/base.h"

namespace tenon::detail {

// The bytes of one operand: `run` bytes at `offset`, repeated along each of `repeats`.
struct Footprint {
  struct Repeat {
    std::uint64_t count;
    std::uint64_t stride;
    bool operator==(const Repeat&) const = default;
  };

  tenon_buffer* buffer;
  std::uint64_t offset;
  std::uint64_t run;
  std::vector<Repeat> repeats;
  bool written;
};

class Checker {
 public:
  explicit Checker(std::string device_name) : device_name_(std::move(device_name)) {}

  void allocated(tenon_buffer* buffer, std::uint64_t bytes);
  // At once, or in the order of `stream`. With `report`, logs a use that may still be pending.
  void freed(tenon_buffer* buffer, tenon_stream* stream, bool report);

  void stream_created(tenon_stream* stream, std::string_view name);
  void recorded(tenon_stream* stream, tenon_event* event, bool lazy = false);
  void flushed(tenon_stream* stream);
  // Before a wait of the host's or of a stream's. Throws for a lazy event that was not flushed.
  void awaiting(tenon_event* event) const;
  void waited(tenon_stream* stream, tenon_event* event);
  void host_saw(tenon_event* event);
  void released(tenon_event* event);

  // Before a command is queued. Throws if it is out of bounds, uses freed memory, or conflicts with
  // a command that it is not ordered after, or that it is said to be `independent` of.
  void command(tenon_stream* stream, std::string_view name, std::span<const Footprint> operands,
               bool independent = false);

  // Logs what was never released.
  void closing() const;

 private:
  // For each stream's number, how many of its commands are known to come first.
  using Clock = std::map<std::size_t, std::uint64_t>;

  struct Stream {
    std::string name;
    Clock clock;
    std::uint64_t barrier = 0;  // the position of its last command that was not independent
  };
  struct Use {
    Footprint footprint;
    std::size_t stream;
    std::uint64_t position;
    std::string command;
  };
  struct Buffer {
    std::uint64_t bytes;
    std::vector<Use> uses;
  };

  Stream& stream_of(tenon_stream* stream) { return streams_[numbers_.at(stream)]; }
  bool is_before(const Use& use, const Clock& clock) const;
  std::string describe(const Use& use) const;
  void check(const Use& use, const Clock& clock, bool independent) const;

  const std::string device_name_;
  mutable std::mutex mutex_;  // guards the rest, and is not held across the log
  std::vector<Stream> streams_;
  std::unordered_map<tenon_stream*, std::size_t> numbers_;
  std::unordered_map<tenon_event*, Clock> events_;
  std::unordered_map<tenon_event*, tenon_stream*> held_back_;
  std::unordered_map<tenon_buffer*, Buffer> buffers_;
  Clock host_;
};

}  // namespace tenon::detail
