#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/dtype.hpp"
#include "tenon/error.hpp"
#include "tenon/stream.hpp"

namespace tenon {

enum class DeviceKind : int { cpu = 1, accelerator = 2, simulator = 3 };

enum class Trait : std::uint64_t {
  host_addressable = 1,    // device memory is the host's own
  compiles_per_shape = 2,  // each new shape costs a compile: use buckets
  slow_offset_views = 4,   // operators other than copy are slow on a view at an offset
  divisible_buffers = 8,   // tensors can share one driver allocation
  specialises = 16,        // kernels are compiled for whether their operands are small
  batches = 32,            // commands reach the driver many at a time, a little later
};

enum class OperatorRoute : int {
  none,     // the operator does not take that dtype, or is the plugin's own and is declined
  native,   // the plugin has a kernel for it
  lowered,  // it is made of other kernels of the plugin
  host,     // it runs on the CPU
};

struct OperatorSupport {
  OperatorRoute route;
  std::string reason;  // why it is not native
};

// What a device counts, since it was opened. The list may grow.
enum class Statistic : int {
  live_bytes,      // device memory that tensors hold, with alignment
  reserved_bytes,  // device memory taken from the plugin: live plus cached
  peak_live_bytes,
  peak_reserved_bytes,
  pinned_live_bytes,
  pinned_reserved_bytes,
  driver_allocations,  // calls to the plugin for device or pinned memory
  commands,            // kernels, copies, graphs and users' kernels queued
  inserted_waits,      // waits between streams that Tenon placed
  host_waits,          // times that a host thread had to wait for the device
  device_syncs,        // calls of Device::synchronize
  host_steps,          // work done on the host in a stream's place, fallbacks included
  host_fallbacks,      // operators run on the CPU because the plugin declined
  operand_copies,      // operands copied into a layout or dtype that a kernel takes
  compiles,            // kernels prepared
  compiles_after_warmup,
  graph_replays,
  graph_evictions,
  eager_runs,  // calls of a graph cache that ran without a graph
};

// Every statistic, and its name as spelled above.
TENON_API std::vector<Statistic> statistics();
TENON_API std::string_view statistic_name(Statistic statistic);

// A shared handle. The device stays open while it or anything made from it exists.
// Like every Tenon handle, it may be used from any thread.
class TENON_API Device {
 public:
  Device() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }
  friend bool operator==(const Device&, const Device&) = default;

  // "plugin:index[,option=value...]"
  const std::string& name() const;
  // The vendor's name for it.
  std::string description() const;
  DeviceKind kind() const;
  int generation() const;
  std::string driver_version() const;
  std::string sdk_version() const;
  // 0 if the plugin does not know.
  std::uint64_t memory_bytes() const;
  // About what new tensors can take now, within the memory limit and beside other programs. It is
  // huge if the plugin knows nothing of its memory.
  std::uint64_t free_bytes() const;
  bool has(Trait trait) const;
  // Whether the plugin itself provides "kernels", "gc", "graph", "profiler", "storage" or
  // "interop".
  bool provides(std::string_view service) const;

  // The standard operators, then the plugin's own.
  std::vector<std::string> operators() const;
  // How a small call on contiguous data of that dtype would run. Nothing is kept or counted.
  OperatorSupport support(std::string_view operator_name, DType dtype = DType::f32,
                          int version = 1) const;

  // `name` labels the stream in traces and errors. At the device's limit on streams, it waits for
  // the work and the callbacks of one that has been dropped.
  Stream create_stream(std::string_view name = {}, Ordering ordering = Ordering::automatic) const;

  // Waits for every stream. Stream::synchronize is nearly always enough.
  void synchronize() const;

  // Caps the device memory that Tenon reserves; 0 lifts the cap.
  void set_memory_limit(std::uint64_t bytes) const;
  // That cap, which starts as TENON_MEMORY_LIMIT; 0 if there is none.
  std::uint64_t memory_limit() const;
  // Gives cached memory back to the plugin, waiting for the work that last used it.
  void trim() const;

  std::uint64_t statistic(Statistic statistic) const;
  // Sets the peaks to the present values.
  void reset_peaks() const;

  // From now on each compile is counted, traced and logged with its cause; with
  // TENON_RECOMPILE=error it is an error.
  void end_warmup() const;

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::DeviceState> state_;
};

// Opens "plugin:index[,option=value...]"; a bare "plugin" means index 0. One name gives one shared
// device. An empty name means TENON_DEVICE, else "auto": the first accelerator, else "cpu:0".
TENON_API Device open_device(std::string_view name = {});

}  // namespace tenon
