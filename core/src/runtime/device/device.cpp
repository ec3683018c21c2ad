// The Device handle.
#include <array>

#include "runtime/device/background.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"
#include "tenon/native.hpp"

namespace tenon {
namespace {

using detail::DeviceState;
using detail::Lock;
using detail::state_of;

struct StatisticEntry {
  Statistic statistic;
  std::string_view name;
  std::uint64_t (*read)(const DeviceState&);
};

#define TENON_STATISTIC(name, value)                                            \
  StatisticEntry {                                                              \
    Statistic::name, #name,                                                     \
        [](const DeviceState& device) -> std::uint64_t { return device.value; } \
  }
constexpr std::array statistic_entries{
    TENON_STATISTIC(live_bytes, memory.live),
    TENON_STATISTIC(reserved_bytes, memory.reserved()),
    TENON_STATISTIC(peak_live_bytes, memory.peak_live),
    TENON_STATISTIC(peak_reserved_bytes, memory.peak_reserved),
    TENON_STATISTIC(pinned_live_bytes, pinned.live),
    TENON_STATISTIC(pinned_reserved_bytes, pinned.reserved()),
    TENON_STATISTIC(driver_allocations, driver.allocation_count),
    TENON_STATISTIC(commands, commands),
    TENON_STATISTIC(inserted_waits, counters.inserted_waits),
    TENON_STATISTIC(host_waits, timeline.host_waits),
    TENON_STATISTIC(device_syncs, counters.device_syncs),
    TENON_STATISTIC(host_steps, counters.host_steps),
    TENON_STATISTIC(host_fallbacks, counters.host_fallbacks),
    TENON_STATISTIC(operand_copies, counters.operand_copies),
    TENON_STATISTIC(compiles, counters.compiles),
    TENON_STATISTIC(compiles_after_warmup, counters.compiles_after_warmup),
    TENON_STATISTIC(graph_replays, counters.graph_replays),
    TENON_STATISTIC(graph_evictions, counters.graph_evictions),
    TENON_STATISTIC(eager_runs, counters.eager_runs),
};
#undef TENON_STATISTIC

const StatisticEntry& entry_of(Statistic statistic) {
  const auto found = std::ranges::find(statistic_entries, statistic, &StatisticEntry::statistic);
  if (found == statistic_entries.end()) {
    detail::refuse("there is no statistic number ", static_cast<int>(statistic));
  }
  return *found;
}

// A dropped stream counts against the device's limit until its callbacks have run, and a background
// save's until it is done. Returns whether there was one to wait for.
bool wait_for_a_stream(DeviceState& device) {
  Lock lock = device.lock();
  for (const auto& stream : device.timeline.streams()) {
    if (detail::is_callback_thread()) break;
    if (!stream->dropped || stream->callbacks.entries.empty()) continue;
    device.callbacks.wait(lock, stream->callbacks);
    return true;
  }
  return device.loans.wait(lock);
}

Stream make_stream(const Device& handle, std::string_view name, Ordering ordering,
                   std::optional<void*> queue, bool hidden = false) {
  DeviceState& device = state_of(handle);
  // After a last fruitless wait it tries once more: the stream may have ended just before.
  for (bool last = hidden;; last = !wait_for_a_stream(device)) {
    try {
      return with_room(device, [&] {
        Lock lock = device.lock();
        detail::StreamState& stream = device.timeline.create_stream(lock, name, queue);
        stream.manual = ordering == Ordering::manual;
        stream.hidden = stream.ledger.hidden = hidden;
        return detail::Access::make<Stream>(
            std::make_shared<detail::StreamOwner>(detail::Access::pointer(handle), stream));
      });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::busy || last) throw;
    }
  }
}

}  // namespace

std::vector<Statistic> statistics() {
  std::vector<Statistic> all;
  for (const StatisticEntry& entry : statistic_entries) all.push_back(entry.statistic);
  return all;
}

std::string_view statistic_name(Statistic statistic) { return entry_of(statistic).name; }

const std::string& Device::name() const { return state_of(*this).driver.name; }
std::string Device::description() const { return state_of(*this).driver.info.name; }
DeviceKind Device::kind() const {
  return static_cast<DeviceKind>(state_of(*this).driver.info.kind);
}
int Device::generation() const { return static_cast<int>(state_of(*this).driver.info.generation); }
std::string Device::driver_version() const { return state_of(*this).driver.info.driver_version; }
std::string Device::sdk_version() const { return state_of(*this).driver.info.sdk_version; }
std::uint64_t Device::memory_bytes() const { return state_of(*this).driver.info.memory_bytes; }

bool Device::has(Trait trait) const {
  return state_of(*this).driver.has(static_cast<std::uint64_t>(trait));
}

bool Device::provides(std::string_view service) const {
  const detail::Driver& driver = state_of(*this).driver;
  if (service == TENON_KERNELS_TABLE) return driver.kernels.has_value();
  if (service == TENON_GC_TABLE) return driver.gc.has_value();
  if (service == TENON_GRAPH_TABLE) return driver.graph.has_value();
  if (service == TENON_STORAGE_TABLE) return driver.storage.has_value();
  if (service == TENON_INTEROP_TABLE) return driver.interop.has_value();
  if (service != TENON_PROFILER_TABLE) detail::refuse("there is no service '", service, "'");
  return state_of(*this).timer.has_table();
}

Stream Device::create_stream(std::string_view name, Ordering ordering) const {
  return make_stream(*this, name, ordering, std::nullopt);
}

Stream detail::create_hidden_stream(const Device& device, std::string_view name) {
  return make_stream(device, name, Ordering::automatic, std::nullopt, /*hidden=*/true);
}

Stream adopt_stream(const Device& device, void* queue, Ordering ordering) {
  const detail::Driver& driver = state_of(device).driver;
  if (!driver.interop || driver.interop->adopt_stream == nullptr) {
    detail::fail(ErrorCode::unsupported, driver.name, " cannot adopt a stream");
  }
  return make_stream(device, "adopted", ordering, queue);
}

void Device::synchronize() const {
  DeviceState& device = state_of(*this);
  detail::Timeline& timeline = device.timeline;
  detail::refuse_in_capture("Device::synchronize");
  Lock lock = device.lock();
  ++device.counters.device_syncs;
  const auto busy = std::ranges::count_if(timeline.streams(),
                                          [](const auto& each) { return each->done < each->last; });
  const auto traced = detail::hooks::device_sync(device.driver.trace, static_cast<int>(busy));
  timeline.host_waits += busy > 0 ? 1 : 0;
  // By slot, since streams may be added while the lock is let go.
  for (detail::Slot slot = 0; slot < timeline.streams().size(); ++slot) {
    detail::StreamState& stream = timeline.stream(slot);
    if (stream.handle != nullptr) timeline.wait_with_checks(lock, timeline.end_of(stream));
  }
  device.callbacks.wait_for_all(lock);
  raise(device.tracking.unthrown(), detail::Finding::Audience::device);
}

void Device::set_memory_limit(std::uint64_t bytes) const {
  DeviceState& device = state_of(*this);
  Lock lock = device.lock();
  device.memory.limit = bytes;
  if (bytes != 0 && device.memory.reserved() > bytes) device.memory.trim(lock);
}

std::uint64_t Device::free_bytes() const {
  detail::Driver& driver = state_of(*this).driver;
  std::uint64_t most = UINT64_MAX;
  if (driver.api.free_memory != nullptr) {
    driver.require_usable();
    driver.check(driver.api.free_memory(driver.device, &most), "asking for the free memory");
    most += std::min(UINT64_MAX - most, statistic(Statistic::reserved_bytes));
  }
  for (const std::uint64_t bound : {memory_bytes(), memory_limit()}) {
    if (bound != 0) most = std::min(most, bound);
  }
  return most - std::min(most, statistic(Statistic::live_bytes));
}

std::uint64_t Device::memory_limit() const {
  DeviceState& device = state_of(*this);
  const Lock lock = device.lock();
  return device.memory.limit;
}

void Device::trim() const {
  DeviceState& device = state_of(*this);
  Lock lock = device.lock();
  device.pinned.trim(lock);
  device.memory.trim(lock);
}

std::uint64_t Device::statistic(Statistic statistic) const {
  DeviceState& device = state_of(*this);
  if (device.driver.inherited()) device.driver.require_usable();
  const Lock lock(device.guard);
  return entry_of(statistic).read(device);
}

void Device::reset_peaks() const {
  DeviceState& device = state_of(*this);
  const Lock lock = device.lock();
  device.memory.peak_live = device.memory.live;
  device.memory.peak_reserved = device.memory.reserved();
}

void Device::end_warmup() const {
  DeviceState& device = state_of(*this);
  device.driver.require_usable();
  device.warm = true;
}

}  // namespace tenon
