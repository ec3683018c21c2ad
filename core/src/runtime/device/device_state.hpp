// An open device, and the handles' way to it.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "driver/driver.hpp"
#include "operators/tensor/tensor_state.hpp"
#include "runtime/device/kernel_cache.hpp"
#include "runtime/memory/device_allocator.hpp"
#include "runtime/memory/pinned_allocator.hpp"
#include "runtime/stream/timeline.hpp"
#include "support/settings.hpp"

namespace tenon::detail {

struct Counters {
  std::uint64_t commands = 0;
  std::uint64_t inserted_waits = 0;
  std::uint64_t device_syncs = 0;
  std::uint64_t host_steps = 0;
  std::uint64_t host_fallbacks = 0;
  std::uint64_t operand_copies = 0;
  std::uint64_t compiles = 0;
  std::uint64_t compiles_after_warmup = 0;
  std::uint64_t graph_replays = 0;
  std::uint64_t graph_evictions = 0;
  std::uint64_t eager_runs = 0;
};

// One mutex guards all that changes here, and the plugin's streams. It is never held across a host
// wait, a `prepare`, a user's code or another device's mutex. Dropping a Tensor or a Stream takes
// it, so none may be dropped under it.
class DeviceState : public std::enable_shared_from_this<DeviceState> {
 public:
  // Takes over `opened`.
  static std::shared_ptr<DeviceState> make(const Plugin& plugin, std::string name,
                                           const tenon_device_info& info, tenon_device* opened,
                                           const DeviceSettings& settings);

  // Throws if the device cannot be used.
  Lock lock() {
    if (driver.inherited()) [[unlikely]] {
      driver.require_usable();  // the mutex may have been held at the fork
    }
    Lock held(mutex);
    driver.require_usable();
    return held;
  }
  // For queuing on `stream`: also waits until no user's kernel has it.
  Lock lock(StreamState& stream) {
    Lock held = lock();
    if (stream.claimant != std::thread::id{}) [[unlikely]] {
      wait_for_claim(held, stream);
    }
    return held;
  }

  void wait_for_claim(Lock& held, StreamState& stream);

  // A driver needs memory of its own, for code, scratch and streams. So if `attempt` runs out, the
  // cache gives way, then any loan, and it is made again. It starts with the mutex held and
  // `stream`, unless that is null, free for queuing. The mutex is let go between attempts.
  template <typename Attempt>
  decltype(auto) with_room(Lock& held, StreamState* stream, const Attempt& attempt) {
    for (bool again = false;; again = true) {
      try {
        return attempt();
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory || !make_room(held, stream, again)) throw;
      }
    }
  }

  // Adds one to a counter, without the mutex held.
  void count(std::uint64_t Counters::* counter) {
    const Lock held = lock();
    ++(counters.*counter);
  }

  // Waits for all work and callbacks, and gives the plugin everything back.
  void close() noexcept;

  const DeviceSettings settings;
  Driver driver;
  std::mutex mutex;
  std::condition_variable changed;  // a claim or a callback has ended
  Counters counters;
  Timeline timeline;
  DeviceAllocator memory;
  PinnedAllocator pinned;
  KernelCache kernels;
  std::size_t background_tasks = 0;  // callback threads and BackgroundTasks; closing waits for them
  bool shutting_down = false;
  std::vector<std::function<void()>>
      late_releases;      // users' code, called once the device is closed
  std::mutex file_mutex;  // takes turns at the storage table, where buffers are not divisible

  // Tensors keep the device open through `self`, which spares each one an atomic count.
  ObjectPool<Storage> storages;
  std::size_t storage_count = 0;
  std::shared_ptr<DeviceState> self;
  std::vector<tenon_buffer*> adopted_buffers;

  // Called under the mutex, when the device closes and its streams have ended, for native objects
  // that something still holds. Each entry is its owner's to erase.
  std::list<std::function<void()>> on_close;

 private:
  DeviceState(const Plugin& plugin, std::string name, const tenon_device_info& info,
              tenon_device* opened, const DeviceSettings& chosen);

  bool make_room(Lock& held, StreamState* stream, bool again);
};

// While it exists, a thread of the core's own is using the device, and tenon::shutdown waits.
class BackgroundTask {
 public:
  // Throws once shutdown has begun.
  explicit BackgroundTask(DeviceState& device);
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask();

 private:
  DeviceState& device_;
};

// What a Stream handle points to.
class StreamOwner {
 public:
  StreamOwner(std::shared_ptr<DeviceState> owner, StreamState& stream)
      : device(std::move(owner)), state(stream), name(stream.name) {}
  StreamOwner(const StreamOwner&) = delete;
  StreamOwner& operator=(const StreamOwner&) = delete;
  ~StreamOwner();

  // A stream of "cpu:0" for this one's fallbacks, made on first use.
  const Stream& fallback_stream();

  const std::shared_ptr<DeviceState> device;
  StreamState& state;
  const std::string name;

 private:
  std::mutex fallback_mutex_;
  Stream fallback_stream_;
};

// For work that the core does on the program's behalf. Manual streams wait for it unasked.
Stream create_hidden_stream(const Device& device, std::string_view name);

inline DeviceState& state_of(const Device& device) { return Access::state(device, "Device"); }
inline StreamOwner& owner_of(const Stream& stream) { return Access::state(stream, "Stream"); }

// Under the device's mutex: what takes this thread's commands for the stream, or null.
inline Recorder* recorder_of(const StreamState& stream) noexcept {
  if (stream.recorders.empty()) [[likely]] {
    return nullptr;
  }
  const auto found = stream.recorders.find(std::this_thread::get_id());
  return found == stream.recorders.end() ? nullptr : found->second;
}

}  // namespace tenon::detail
