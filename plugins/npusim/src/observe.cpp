// The tables that look on: "profiler" for the host, and the control panel for tests.
#include "cpu_kernels/host.hpp"
#include "tables.hpp"

namespace npusim {
namespace {

tenon_status enter_profiler(const char* call, tenon_device* handle,
                            const std::function<void(Device&)>& body) {
  return enter<Device>(call, handle, Mode::surviving, [&](Device& device, Device&) {
    ++device.counter(NPUSIM_TRACING_CALLS);
    body(device);
  });
}

tenon_status start(tenon_device* handle, const char* const* /*options*/) {
  return enter_profiler("profiler.start", handle, [](Device& device) { device.profiling = true; });
}

tenon_status stop(tenon_device* handle) {
  return enter_profiler("profiler.stop", handle, [](Device& device) { device.profiling = false; });
}

tenon_status collect(tenon_device* handle, tenon_record_sink sink, void* user,
                     std::uint64_t* dropped) {
  std::vector<Record> records;
  bool engines = false;
  const tenon_status status = enter_profiler("profiler.collect", handle, [&](Device& device) {
    if (!device.profiling || !device.settings.late_records) records.swap(device.records);
    engines = device.settings.engines;
    *dropped = std::exchange(device.dropped_records, 0);
  });
  for (const Record& record : records) {
    const tenon_profile_record given{.size = sizeof given,
                                     .graph_node = record.graph_node,
                                     .correlation = record.correlation,
                                     .start = record.start,
                                     .end = record.end,
                                     .engine = engines ? record.engine : nullptr};
    sink(user, &given);
  }
  return status;
}

tenon_status read_clocks(tenon_device* handle, std::int64_t* device_time, std::int64_t* host_time) {
  return enter_profiler("profiler.read_clocks", handle, [&](Device& device) {
    demand(device.profiling, "the profiler is not started");
    *host_time = tenon::cpu::boot_time();
    *device_time = device.clock_at(*host_time);
  });
}

// A panel, locked.
struct Locked {
  explicit Locked(const char* label) : panel(Panel::find(label)), lock(panel->mutex) {}
  Panel* operator->() const { return panel.get(); }

  std::shared_ptr<Panel> panel;
  Lock lock;
};

std::uint64_t count(const char* label, npusim_counter counter) {
  return Locked(label)->counters[counter];
}

void await_count(const char* label, npusim_counter counter, std::uint64_t value) {
  Locked panel(label);
  panel->changed.wait(panel.lock, [&] { return panel->counters[counter] >= value; });
}

void hold(const char* label, std::uint64_t stream, std::int32_t held) {
  const Locked panel(label);
  panel->holds[stream] += held != 0 ? 1 : -1;
  if (panel->holds[stream] <= 0) panel->holds.erase(stream);
  for (const auto& device : panel->devices) device->wake();
  panel->changed.notify_all();
}

void settle(const char* label) {
  Locked panel(label);
  // A copy, since a device may open or close while a command runs.
  for (const auto& device : std::vector(panel->devices)) device->run_all(panel.lock);
}

void fail_call(const char* label, std::uint64_t nth, tenon_status status) {
  const Locked panel(label);
  panel->fail_at = nth == 0 ? 0 : panel->counters[NPUSIM_CALLS] + nth;
  panel->fail_status = status;
}

void lose_device(const char* label, std::uint64_t nth) {
  const Locked panel(label);
  panel->lose_at = panel->counters[NPUSIM_CALLS] + nth;
  if (nth != 0) return;
  ++panel->counters[NPUSIM_FAULTS];
  for (const auto& device : panel->devices) device->lose();
}

const char* first_complaint(const char* label) {
  const Locked panel(label);
  return panel->first_complaint.empty() ? "" : panel->first_complaint.c_str();
}

}  // namespace

const tenon_profiler_table profiler_table{.size = sizeof profiler_table,
                                          .start = start,
                                          .stop = stop,
                                          .collect = collect,
                                          .read_clocks = read_clocks};

const npusim_control_table control_table{.size = sizeof control_table,
                                         .count = count,
                                         .await_count = await_count,
                                         .hold = hold,
                                         .settle = settle,
                                         .fail_call = fail_call,
                                         .lose_device = lose_device,
                                         .first_complaint = first_complaint};

}  // namespace npusim
