// What stands behind the ABI's handles, and the tables that work on them.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "driver.hpp"
#include "gpu_kernels/operator.hpp"
#include "pending.hpp"
#include "programs.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/profiler.h"
#include "tenon/hal/storage.h"

namespace tenon::opencl {

struct Settings {
  gpu::DiskCache cache{std::nullopt};
  bool clblast = true;
};

// Counts a device's memory. OpenCL has no query for it, and would overcommit.
class Ledger {
 public:
  // Throws out-of-memory if that would take the total past `capacity`.
  void take(std::uint64_t bytes, std::uint64_t capacity);
  void give_back(std::uint64_t bytes);
  // Counts `bytes` until `passed` completes, when the driver is free to delete them.
  void give_back_after(cl_command_queue queue, Event passed, std::uint64_t bytes);
  std::uint64_t total();

 private:
  struct Release {
    Event passed;
    std::uint64_t bytes;

    const Event& last_event() const { return passed; }
  };

  void settle();

  std::mutex mutex_;
  std::uint64_t total_ = 0;
  Pending<Release> pending_;
};

// The events between which a command ran.
struct Timing {
  std::uint64_t correlation = 0;
  Event first;
  Event last;  // empty if that is `first`
  cl_profiling_info start = CL_PROFILING_COMMAND_START;

  const Event& last_event() const { return last ? last : first; }
};

struct Recording {
  std::atomic<bool> on = false;
  std::mutex mutex;
  Pending<Timing> timings;
  std::uint64_t dropped = 0;
};

// Keeping times slows every command, and is fixed when a queue is made. So a stream starts without,
// and this moves it, for good, to a queue that keeps them. An adopted stream stays where it is.
void keep_times(tenon_stream& stream);

// One command of a stream, which may be several of its queue. It is timed if the profiler is on.
class Command {
 public:
  Command() = default;
  Command(tenon_stream& stream, std::uint64_t correlation);

  // The last argument for the next clEnqueue call.
  cl_event* next_event();
  // These stand around work that gives no events of its own.
  void begin_foreign();
  void end_foreign();
  // Called once all is queued.
  void finish();

 private:
  tenon_stream* stream_ = nullptr;
  Timing timing_;
};

tenon_status allocate(tenon_device* device, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address);
void deallocate(tenon_device* device, tenon_buffer* buffer);

// Makes CLBlast let go of its programs, which would keep a closed device's context alive.
void clear_clblast_cache();

extern const tenon_kernels_table kernels_table;
extern const tenon_gc_table gc_table;
extern const tenon_profiler_table profiler_table;
extern const tenon_interop_table interop_table;
extern const tenon_storage_table storage_table;

}  // namespace tenon::opencl

struct tenon_device {
  tenon_device(tenon::opencl::Context owned, cl_device_id device,
               const tenon::opencl::Settings& settings);

  cl_device_id id;
  tenon_device_info info;
  tenon::opencl::Context context;
  // For maps and unmaps, which must wait for no stream.
  tenon::opencl::Queue mapping_queue;
  // Nothing but markers, so that reading the clock does not wait for a map.
  tenon::opencl::Queue clock_queue;
  tenon::opencl::Programs programs;
  // Under CLBlast's lock.
  bool warned_of_shortage = false;
  int clblast_refusals = 0;         // CL_OUT_OF_RESOURCES, since the last product that it computed
  std::uint64_t clblast_pause = 0;  // products to go before it is asked again
  std::atomic<bool> used_clblast = false;
  tenon::opencl::Ledger ledger;
  tenon::opencl::Recording recording;
};

struct tenon_buffer {
  tenon::opencl::Memory memory;
  std::uint64_t counted_bytes = 0;  // in the ledger; 0 for pinned and adopted buffers
  // A pinned buffer stays mapped, and commands see only its address. So any number of queues may
  // use its parts at once.
  void* mapping = nullptr;
  std::byte* address = nullptr;
  // Where an adopted sub-buffer lies.
  cl_mem parent = nullptr;
  std::uint64_t offset = 0;
};

struct tenon_stream {
  tenon_device* device;
  tenon::opencl::Queue queue;
  bool adopted = false;
  tenon::opencl::Queue untimed_queue{};  // the one before `keep_times`
  // A kernel object holds its arguments, so streams, which are on different threads, share none.
  std::unordered_map<const tenon::gpu::Kernel*, tenon::opencl::Kernel> kernels{};
  tenon::opencl::Command native{};  // between begin_native and end_native
  std::uint32_t unflushed = 0;
  // Whether a command has begun since the last event was recorded.
  bool unmarked = false;
  // The first event behind the last command, kept for an adopted stream only.
  tenon::opencl::Event after_commands{};
};

struct tenon_event {
  tenon::opencl::Event marker;
};
