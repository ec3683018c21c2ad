// An open device: its parts, each of which has one job, and the handles' way to it.
#pragma once

#include <array>
#include <list>
#include <memory>

#include "driver/driver.hpp"
#include "runtime/bad_data/tracking.hpp"
#include "runtime/memory/device_allocator.hpp"
#include "runtime/memory/pinned_allocator.hpp"
#include "runtime/stream/callbacks.hpp"
#include "runtime/stream/flush_timer.hpp"
#include "runtime/timing/subscribers.hpp"
#include "support/access.hpp"
#include "support/settings.hpp"
#include "tenon/device.hpp"

namespace tenon::detail {

// They need no lock.
struct Counters {
  using Counter = std::atomic<std::uint64_t>;
  Counter inserted_waits, device_syncs, host_steps, host_fallbacks, operand_copies, compiles,
      compiles_after_warmup, graph_replays, graph_evictions, eager_runs;
};

// What a higher floor keeps for each device. See `DeviceState::attached`.
class Attachment {
 public:
  enum Place : std::uint8_t { storages, kernels, place_count };
  virtual ~Attachment() = default;
};

class DeviceState : public std::enable_shared_from_this<DeviceState> {
 public:
  // Takes over `opened`.
  static std::shared_ptr<DeviceState> make(const Plugin& plugin, std::string name,
                                           const tenon_device_info& info, tenon_device* opened,
                                           const DeviceSettings& settings);
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;
  ~DeviceState();

  // Throws if the device cannot be used.
  Lock lock() {
    driver.require_usable();  // first, since the lock may have been held at a fork
    return Lock(guard);
  }

  // The device's one `Part`, which is made on first use and names its `place`. It needs no lock.
  template <typename Part>
  Part& attached() {
    Attachment* const part = attachments_[Part::place].load(std::memory_order_acquire);
    return static_cast<Part&>(part != nullptr ? *part : attach(Part::place, new Part(*this)));
  }

  // Waits for all work and callbacks, and gives the plugin everything back.
  void close() noexcept;

  const DeviceSettings settings;
  Driver driver;
  DeviceTimer timer;
  Counters counters{};
  std::atomic<bool> warm = false;  // see Device::end_warmup
  std::mutex file_mutex;  // takes turns at the storage table, where buffers are not divisible

  Guard guard;  // of all that follows
  std::uint64_t commands = 0;
  Timeline timeline;
  Tracking tracking;
  Loans loans;
  DeviceAllocator memory;
  PinnedAllocator pinned;
  Callbacks callbacks;
  FlushTimer flush_timer;
  Subscribers subscribers;
  std::list<std::function<void()>> plugin_objects;  // how to release each: see PluginObject

  // Allocations keep the device open through `self`, which spares each one an atomic count.
  std::size_t allocation_count = 0;
  std::shared_ptr<DeviceState> self;

 private:
  DeviceState(const Plugin& plugin, std::string name, const tenon_device_info& info,
              tenon_device* opened, const DeviceSettings& chosen);

  Attachment& attach(Attachment::Place place, Attachment* made);

  std::array<std::atomic<Attachment*>, Attachment::place_count> attachments_{};
};

// Frees cached memory; `again`, only after a loan has come back. Returns whether it did.
bool make_room(DeviceState& device, bool again);

// A driver needs memory of its own, for code, scratch and streams. So if `attempt` runs out, the
// cache gives way, then any loan, and it is made again. Call it without a lock.
template <typename Attempt>
decltype(auto) with_room(DeviceState& device, const Attempt& attempt) {
  for (bool again = false;; again = true) {
    try {
      return attempt();
    } catch (const HostMemoryError&) {
      throw;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory || !make_room(device, again)) throw;
    } catch (const std::bad_alloc&) {
      fail_for_host_memory();
    }
  }
}

// What a Stream handle points to.
class StreamOwner {
 public:
  StreamOwner(std::shared_ptr<DeviceState> owner, StreamState& stream)
      : device(std::move(owner)), state(stream), name(stream.name), id(stream.trace.id) {}
  StreamOwner(const StreamOwner&) = delete;
  StreamOwner& operator=(const StreamOwner&) = delete;
  ~StreamOwner();

  // A stream of "cpu:0" for this one's fallbacks, made on first use.
  const Stream& fallback_stream();

  const std::shared_ptr<DeviceState> device;
  StreamState& state;
  const std::string name;
  const StreamId id;
  std::weak_ptr<void> arena;  // of the stream's graphs; under table_mutex

 private:
  std::mutex fallback_mutex_;
  Stream fallback_stream_;
};

inline DeviceState& state_of(const Device& device) { return Access::state(device, "Device"); }
inline StreamOwner& owner_of(const Stream& stream) { return Access::state(stream, "Stream"); }

}  // namespace tenon::detail
