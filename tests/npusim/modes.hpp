// The ways of managing memory that a test should hold under.
#pragma once

#include <ostream>

#include "npusim/control.hpp"
#include "tenon/runtime.hpp"

namespace tenon::testing {

struct Mode {
  const char* name;
  const char* options;  // of the device
  const char* gc = "";
  const char* check = "";

  friend void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }
};

inline constexpr Mode memory_modes[]{
    {"core_gc", "generation=2"},
    {"plugin_gc", "generation=2", "plugin"},
    {"core_gc_undivided", "divisible=0"},
    {"plugin_gc_undivided", "divisible=0", "plugin"},
    {"generation_1", "generation=1"},
    {"few_events_and_streams", "events=16,streams=16"},
    {"core_gc_checked", "generation=2", "", "1"},
    {"plugin_gc_undivided_checked", "divisible=0", "plugin", "1"},
    {"batching_checked", "batch=16", "", "1"},
};

// Once the program's handles are dropped, nothing may be left in the core or in the plugin.
inline void close_and_expect_no_leak(Simulator& sim) {
  EXPECT_EQ(sim.device().statistic(Statistic::live_bytes), 0U);
  EXPECT_EQ(sim.device().statistic(Statistic::pinned_live_bytes), 0U);
  sim.close();
  EXPECT_EQ(sim.count(NPUSIM_LIVE_HANDLES), 0U);
}

// Applies the mode's settings, and fails the test if Tenon logs an error.
class ModeTest : public ::testing::TestWithParam<Mode> {
 protected:
  ModeTest() {
    configure("TENON_GC", GetParam().gc);
    configure("TENON_CHECK", GetParam().check);
    set_log_sink([this](LogLevel level, std::string_view line) {
      if (level == LogLevel::error) logged_errors.append(line).append("\n");
    });
  }
  ~ModeTest() override {
    shutdown();
    set_log_sink({});
    configure("TENON_GC", "");
    configure("TENON_CHECK", "");
    EXPECT_EQ(logged_errors, "");
  }

  static std::string options(const std::string& more) { return GetParam().options + ("," + more); }

  std::string logged_errors;
};

}  // namespace tenon::testing
