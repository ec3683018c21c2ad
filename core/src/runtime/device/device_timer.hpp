#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rings/clock_map.hpp"
#include "rings/ring.hpp"
#include "tenon/hal/plugin.h"
#include "tenon/hal/profiler.h"

namespace tenon::detail::hooks {

// Finds out when one device's commands ran, by the host's clock: from the plugin's profiler table,
// else from timed events around each command. With neither, the recorder shows the host's calls.
class DeviceTimer {
 public:
  DeviceTimer(std::uint32_t id, std::string_view name, const tenon_device_info& info,
              const tenon_plugin& plugin, tenon_device* device);

  const tenon_plugin& plugin() const noexcept { return plugin_; }
  // Whether the plugin has a profiler table with every slot filled.
  bool has_table() const noexcept { return table_ != nullptr; }
  std::uint32_t event_share() const noexcept { return event_share_; }

  // The session calls these three, one at a time.
  void start(std::shared_ptr<rings::Ring> ring, const char* const* options);
  void collect() noexcept;
  void stop() noexcept;

  // Around a command. `after` takes what `before` gave, unless that was null.
  tenon_event* before(tenon_stream* stream, std::int64_t& launched) noexcept {
    if (timing_.load(std::memory_order_relaxed) != rings::Timing::events) return nullptr;
    return record_start(stream, launched);
  }
  void after(std::uint32_t stream_id, tenon_stream* stream, tenon_event* start,
             std::int64_t launched, std::uint64_t correlation) noexcept;

 private:
  struct TimedCommand {
    tenon_event* start;
    tenon_event* end;
    std::int64_t launched;
    std::uint64_t correlation;
  };
  struct TimedStream {
    std::deque<TimedCommand> pending;
    tenon_event* last_end = nullptr;  // of the command before the pending ones
    std::int64_t last_end_time = 0;
  };

  bool start_table(const char* const* options);
  void read_clocks() noexcept;
  void take_table_records() noexcept;
  void write_table_records() noexcept;

  tenon_event* record_start(tenon_stream* stream, std::int64_t& launched) noexcept;
  void collect_events() noexcept;
  void finish_first(TimedStream& stream) noexcept;
  void release(tenon_event* event) noexcept;

  const std::uint32_t id_;
  const std::string label_;
  const tenon_plugin& plugin_;
  tenon_device* const device_;
  const tenon_profiler_table* table_ = nullptr;
  std::uint32_t event_share_ = 0;
  std::atomic<rings::Timing> timing_{rings::Timing::host};

  std::mutex mutex_;  // guards the rest
  std::shared_ptr<rings::Ring> ring_;
  ClockMap clock_;
  std::vector<rings::Record> taken_;  // still in the device's time
  std::map<std::uint32_t, TimedStream> streams_;
  std::uint32_t events_held_ = 0;
};

}  // namespace tenon::detail::hooks
