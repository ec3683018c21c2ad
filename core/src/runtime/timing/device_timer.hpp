#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rings/clock_map.hpp"
#include "rings/ring.hpp"
#include "runtime/timing/event_timing.hpp"
#include "support/trace/session.hpp"
#include "tenon/hal/plugin.h"
#include "tenon/hal/profiler.h"

namespace tenon::detail {

// Finds out when one device's commands ran, by the host's clock: from the plugin's profiler table,
// else from timed events around each command. With neither, the recorder shows the host's calls.
// It runs while a recording or a subscription wants it, and needs no other lock than its own.
class DeviceTimer final : public hooks::Timer {
 public:
  DeviceTimer(std::uint32_t id, std::string_view name, const tenon_device_info& info,
              const tenon_plugin& plugin, tenon_device* device);

  // Whether the plugin has a profiler table with every slot filled.
  bool has_table() const noexcept { return table_ != nullptr; }
  // How many of the device's `max_events` it may hold.
  std::uint32_t event_share() const noexcept { return event_share_; }

  const void* driver() const noexcept override { return &plugin_; }
  void start(std::shared_ptr<rings::Ring> ring, const char* const* options) override;
  void collect() noexcept override;
  void stop() noexcept override;

  // For subscriptions. Correlations with this bit are theirs alone, and stay out of a recording.
  static constexpr std::uint64_t unrecorded = std::uint64_t{1} << 63;
  struct Times {
    std::int64_t start;
    std::int64_t end;
  };
  void keep_times(bool on);
  // Of a command that has finished and been collected, if it was timed.
  std::optional<Times> take_times(std::uint64_t correlation);

  // Around the plugin call that queues a command, during its stream's turn.
  class Timed {
   public:
    Timed(DeviceTimer& timer, std::uint32_t stream_id, tenon_stream* stream,
          std::uint64_t correlation) noexcept {
      if (correlation != 0 && timer.timing_ == rings::Timing::events) [[unlikely]] {
        stream_ = stream;
        command_ = {.stream_id = stream_id, .correlation = correlation};
        if (timer.events_.begin(stream, command_)) events_ = &timer.events_;
      }
    }
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;
    ~Timed() {
      if (events_ != nullptr) [[unlikely]] {
        events_->end(stream_, command_);
      }
    }

   private:
    EventTiming* events_ = nullptr;
    // Set only with it, so that an untimed command stores nothing more.
    tenon_stream* stream_;
    EventTiming::Command command_;
  };

 private:
  void begin_timing(const char* const* options);
  void end_timing() noexcept;
  void collect_now() noexcept;
  void add(const rings::Record& work) noexcept;
  void count_dropped(std::uint64_t count) noexcept;

  bool start_table(const char* const* options);
  void read_clocks() noexcept;
  void take_table_records() noexcept;
  void write_table_records() noexcept;

  void collect_events() noexcept;

  const std::uint32_t id_;
  const std::string label_;
  const tenon_plugin& plugin_;
  tenon_device* const device_;
  const tenon_profiler_table* const table_;
  const std::uint32_t event_share_;
  EventTiming events_;
  std::atomic<rings::Timing> timing_{rings::Timing::host};

  std::mutex mutex_;  // guards the rest
  std::shared_ptr<rings::Ring> ring_;
  bool keeps_times_ = false;
  std::unordered_map<std::uint64_t, Times> times_;
  ClockMap clock_;
  std::vector<rings::Record> taken_;  // still in the device's time
};

}  // namespace tenon::detail
