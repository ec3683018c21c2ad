// Timing commands by a pair of timed events each, for a plugin that has no profiler table.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "tenon/hal/plugin.h"

namespace tenon::detail {

// While there are events to spare, a launch takes no lock that is held across a call of the plugin.
class EventTiming {
 public:
  struct Command {
    std::uint32_t stream_id;
    std::uint64_t correlation;
    std::int64_t launched;
    tenon_event* start;
    tenon_event* end;
  };
  struct Times {
    std::uint64_t correlation;
    std::int64_t start, end;
  };

  // It holds at most `share` of the plugin's events.
  EventTiming(const tenon_plugin& plugin, const tenon_device_info& info, std::uint32_t share);

  // Around the plugin's call, during the stream's turn. If `begin` gives false, there is no `end`.
  bool begin(tenon_stream* stream, Command& command) noexcept;
  void end(tenon_stream* stream, Command& command) noexcept;

  // The rest are called one at a time.
  void start() noexcept;
  // Those that have finished since the last call.
  std::vector<Times> collect() noexcept;
  // The commands that have not are dropped.
  void stop() noexcept;

  std::atomic<std::uint64_t> dropped = 0;
  std::atomic<std::uint64_t> launch_nanoseconds = 0;  // that `begin` and `end` have taken

 private:
  struct Stream {
    std::deque<Command> pending;
    tenon_event* last_end = nullptr;  // of the command before the pending ones
    std::int64_t last_end_time = 0;
  };

  bool reserve_events() noexcept;
  bool make_room() noexcept;
  void take_queued() noexcept;
  void finish_some(std::size_t most) noexcept;
  void finish_first(Stream& stream) noexcept;
  void release(tenon_event* event) noexcept;

  const tenon_plugin& plugin_;
  const std::uint32_t flags_;
  const std::uint32_t share_;
  std::atomic<std::uint32_t> held_ = 0;
  std::atomic<std::int64_t> quickest_reading_ = INT64_MAX;  // nanoseconds in `elapsed_time`
  std::atomic<std::uint32_t> short_of_events_ = 0;  // launches that wait for `finish_mutex_`

  std::mutex queue_mutex_;  // guards the next two
  std::vector<Command> queued_;
  bool on_ = false;

  std::mutex finish_mutex_;  // guards the rest
  std::map<std::uint32_t, Stream> streams_;
  std::vector<Times> finished_;
};

}  // namespace tenon::detail
