// Timing commands, with a timestamp before and after each.
#pragma once

#include <map>

#include "stream.hpp"
#include "tenon/hal/profiler.h"

namespace tenon::vulkan {

// From one reading of the device's clock to another, which may be earlier. The clock wraps.
std::int64_t ticks_between(const Adapter& adapter, std::uint64_t from, std::uint64_t to);
std::int64_t nanoseconds_of(const Adapter& adapter, std::int64_t ticks);

class Profiler {
 public:
  struct Timing {
    std::uint64_t correlation;
    std::uint32_t graph_node;
    Timestamp start;
    Timestamp end{};
  };

  explicit Profiler(Context& context) : context_(context) {}

  bool times(std::uint64_t correlation) const { return correlation != 0 && on_; }
  // These stand around a command, on its stream's thread.
  std::optional<Timing> begin(Stream& stream, std::uint64_t correlation,
                              std::uint32_t node = 0) const {
    if (!times(correlation)) return std::nullopt;
    return Timing{correlation, node, stream.timestamp()};
  }
  void end(Stream& stream, std::optional<Timing>& timing) noexcept {
    if (timing) keep(stream, std::move(*timing));
  }

  // As in the table.
  void start();
  void stop() { on_ = false; }
  std::uint64_t collect(tenon_record_sink sink, void* user);
  void read_clocks(std::int64_t& device_time, std::int64_t& host_time);

 private:
  void keep(Stream& stream, Timing timing) noexcept;
  std::int64_t time_at(std::uint64_t ticks) const;

  Context& context_;
  std::atomic<bool> on_ = false;
  // The last reading of the clock, and the ticks from the first one to it.
  std::optional<std::uint64_t> reading_;
  std::int64_t elapsed_ = 0;

  std::mutex mutex_;  // guards the rest
  std::map<const Timeline*, std::deque<Timing>> pending_;
  std::size_t count_ = 0;
  std::uint64_t dropped_ = 0;
};

}  // namespace tenon::vulkan
