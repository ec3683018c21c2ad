// A fresh npusim device with its control panel, for any test. Link the target npusim_control.
//
//   Simulator sim("generation=1,memory=16MiB");
//   Stream slow = sim.create_stream(), fast = sim.create_stream();
//   auto gate = sim.hold(slow);   // until gate.open(), or the end of the scope
//   ...queue work on both...
//   sim.settle();                 // runs all that is not held back
//   gate.open();
//   EXPECT_EQ(sim.count(NPUSIM_STREAM_WAITS), 1);
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <map>
#include <string>
#include <utility>

#include "npusim/control.h"
#include "support/support.hpp"
#include "tenon/device.hpp"
#include "tenon/hal/plugin.h"

namespace tenon::testing {

// The plugin that the core loads, without taking its host away.
inline const tenon_plugin& npusim_plugin() {
  static const tenon_plugin* const plugin = [] {
    const auto path = build_dir() / "lib/tenon/plugins/libtenon_npusim.so";
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<decltype(&tenon_plugin_init)>(dlsym(library, "tenon_plugin_init"))(
        nullptr);
  }();
  return *plugin;
}

inline const npusim_control_table& npusim_control() {
  return *static_cast<const npusim_control_table*>(
      npusim_plugin().find_table(nullptr, NPUSIM_CONTROL_TABLE, NPUSIM_CONTROL_VERSION));
}

// Keeps a stream shut while it exists.
class [[nodiscard]] Gate {
 public:
  Gate(std::string label, std::uint64_t stream) : label_(std::move(label)), stream_(stream) {
    npusim_control().hold(label_.c_str(), stream_, 1);
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open() {
    if (shut_.exchange(false)) npusim_control().hold(label_.c_str(), stream_, 0);
  }

 private:
  std::string label_;
  std::uint64_t stream_;
  std::atomic<bool> shut_ = true;
};

// When it is destroyed, the test fails if the simulator saw a race or a breach of the contract.
class Simulator {
 public:
  // `options` is as in a device's name: "generation=1,seed=7".
  explicit Simulator(const std::string& options = {}, int index = 0)
      : label_(fresh_label()),
        device_(open_device("npusim:" + std::to_string(index) + ",label=" + label_ +
                            (options.empty() ? "" : "," + options))) {}
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  ~Simulator() {
    close();
    const char* complaint = npusim_control().first_complaint(label_.c_str());
    EXPECT_EQ(count(NPUSIM_VIOLATIONS), 0U) << complaint;
    EXPECT_EQ(races_allowed_ ? 0U : count(NPUSIM_RACES), 0U) << complaint;
  }

  const Device& device() const { return device_; }
  // Drops this object's handle to the device. The counters stay readable.
  void close() { device_ = {}; }
  // For tests that leave out waits on purpose.
  void allow_races() { races_allowed_ = true; }

  // A stream that `hold` can find, by its name. No other thread creates a stream meanwhile.
  Stream create_stream(std::string name = {}, Ordering ordering = Ordering::automatic) {
    if (name.empty()) name = "stream" + std::to_string(numbers_.size());
    Stream stream = device_.create_stream(name, ordering);
    numbers_[name] = count(NPUSIM_STREAMS_CREATED);
    return stream;
  }

  Gate hold(const Stream& stream) const { return {label_, numbers_.at(stream.name())}; }
  // For a stream that something else is about to create, such as a loader.
  Gate hold_next_stream() const { return {label_, count(NPUSIM_STREAMS_CREATED) + 1}; }
  Gate hold_all() const { return {label_, NPUSIM_ALL_STREAMS}; }

  // The rest is described in npusim/control.h.
  void settle() const { npusim_control().settle(label_.c_str()); }
  std::uint64_t count(npusim_counter counter) const {
    return npusim_control().count(label_.c_str(), counter);
  }
  // With NPUSIM_BLOCKED_WAITS, this returns once another thread is stuck behind a gate.
  void await_count(npusim_counter counter, std::uint64_t value) const {
    npusim_control().await_count(label_.c_str(), counter, value);
  }
  void fail_call(std::uint64_t nth, tenon_status status = TENON_IO_ERROR) const {
    npusim_control().fail_call(label_.c_str(), nth, status);
  }
  void lose_device(std::uint64_t nth = 0) const {
    npusim_control().lose_device(label_.c_str(), nth);
  }

 private:
  static std::string fresh_label() {
    static std::atomic<int> made = 0;
    return "test" + std::to_string(++made);
  }

  std::string label_;
  Device device_;
  std::map<std::string, std::uint64_t> numbers_;
  bool races_allowed_ = false;
};

}  // namespace tenon::testing
