// What stands behind the ABI's handles.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "driver.hpp"
#include "modules.hpp"
#include "profiler.hpp"
#include "spares.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"

namespace tenon::cuda {

// Events of one kind, kept for reuse. One that is still pending can be recorded again at once: a
// stream that waits for it holds on to what it stood for when the wait was queued.
class EventPool {
 public:
  explicit EventPool(unsigned flags) : flags_(flags) {}

  // These two need a current context.
  CUevent take();
  void clear();
  // Makes no driver call.
  void give_back(CUevent event) noexcept;

 private:
  const unsigned flags_;
  std::mutex mutex_;
  std::size_t created_ = 0;
  std::vector<CUevent> free_;
};

CUdevice device_at(std::uint32_t index);
int attribute_of(CUdevice device, CUdevice_attribute attribute);
// The compute capability as one number, such as 90.
int capability_of(CUdevice device);

extern const tenon_gc_table gc_table;
extern const tenon_graph_table graph_table;
extern const tenon_interop_table interop_table;
extern const tenon_kernels_table kernels_table;
extern const tenon_profiler_table profiler_table;

}  // namespace tenon::cuda

struct tenon_buffer {
  enum class Origin : std::uint8_t { device, pinned, adopted };

  CUdeviceptr pointer = 0;  // addresses are unified, so this serves for pinned memory too
  Origin origin = Origin::adopted;
  std::uint64_t spare_bytes = 0;  // its size if it goes back to the device's spares, else 0
};

// Its members other than the constructor and destructor need its context to be current.
struct tenon_device {
  // Uses the primary context, unless it is given another.
  tenon_device(CUdevice device, tenon::gpu::DiskCache cache, CUcontext adopted = nullptr);
  tenon_device(const tenon_device&) = delete;
  tenon_device& operator=(const tenon_device&) = delete;
  ~tenon_device();

  CUdevice native() const { return device_; }
  CUcontext context() const { return context_; }
  // Null if the driver has no stream-ordered allocator for this device.
  CUmemoryPool pool() const { return pool_; }
  // It carries no work, so waiting for it takes no time.
  CUstream idle_stream() const { return idle_stream_; }

  // Memory for use on any stream at once. With `never_waits`, deallocating it holds no one up.
  tenon_buffer allocate(tenon_buffer::Origin origin, std::uint64_t bytes, bool never_waits);
  void deallocate(const tenon_buffer& buffer) noexcept;
  // Memory from the pool, for what is ordered after this point of the stream.
  CUdeviceptr allocate_on(CUstream stream, std::uint64_t bytes);

  tenon::cuda::Modules& modules() { return *modules_; }

  // Passes on a status for the host, and remembers a loss.
  tenon_status report(tenon_status status) {
    if (status == TENON_DEVICE_LOST) lost_ = true;
    return status;
  }
  bool lost() const { return lost_; }

  // A host that waits for one of the first two sleeps. The profiler's waits are too short for that.
  tenon::cuda::EventPool events{CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING};
  tenon::cuda::EventPool timed_events{CU_EVENT_BLOCKING_SYNC};
  tenon::cuda::EventPool marks{CU_EVENT_DEFAULT};
  tenon::cuda::Profiler profiler{*this};

 private:
  void set_up();
  void release() noexcept;
  CUdeviceptr allocate_from_driver(bool pinned, std::uint64_t bytes);

  std::unique_ptr<tenon::cuda::Modules> modules_;
  const CUdevice device_;
  const bool adopted_;
  CUcontext context_;
  std::size_t memory_bytes_ = 0;
  CUstream idle_stream_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  tenon::cuda::Spares pinned_spares_;
  tenon::cuda::Spares device_spares_;  // only where there is no pool
  std::atomic<bool> lost_ = false;
};

struct tenon_stream {
  // Creates a stream that does not wait for the default one. Needs a current context.
  explicit tenon_stream(tenon_device& owner);
  tenon_stream(tenon_device& owner, CUstream callers)
      : device(owner), native(callers), adopted(true) {}
  tenon_stream(const tenon_stream&) = delete;
  tenon_stream& operator=(const tenon_stream&) = delete;
  ~tenon_stream();

  tenon_device& device;
  CUstream native = nullptr;
  const bool adopted = false;
  tenon::cuda::Profiler::Span native_span;  // between begin_native and end_native
};

namespace tenon::cuda {

// Runs the body of an ABI function in the device's context.
template <typename Body>
tenon_status enter(tenon_device& device, Body&& body) noexcept {
  const Relaxed relaxed(device.context());
  return device.report(hal::guard(body));
}

// The same for one that only queues a command, which is timed if the profiler asks for that.
template <typename Body>
tenon_status enter_command(tenon_stream& stream, std::uint64_t correlation, Body&& body) noexcept {
  const Current current(stream.device.context());
  return stream.device.report(hal::guard([&] {
    Profiler::Span span = stream.device.profiler.begin(stream.native, correlation);
    body();
    stream.device.profiler.end(std::move(span));
  }));
}

inline void queue_copy(CUstream stream, const tenon_copy& copy) {
  TENON_CUDA(cuMemcpyAsync, copy.target->pointer + copy.target_offset,
             copy.source->pointer + copy.source_offset, copy.bytes, stream);
}

}  // namespace tenon::cuda
