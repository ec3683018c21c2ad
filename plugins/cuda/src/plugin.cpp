// The required functions, and the "gc" table.
#include <chrono>
#include <thread>

#include "device.hpp"
#include "nvrtc.hpp"

struct tenon_event {
  tenon_device& device;
  tenon::cuda::EventPool& pool;
  CUevent native;
};

namespace tenon::cuda {
namespace {

tenon_status count_devices(std::uint32_t* count) {
  return hal::guard([&] {
    start_driver();
    nvrtc::version();  // without it there would be no kernels
    int found = 0;
    TENON_CUDA(cuDeviceGetCount, &found);
    *count = found;
  });
}

gpu::DiskCache cache_from(const char* const* options) {
  return gpu::DiskCache(hal::Options(options, {"cache"}).text("cache"));
}

std::string libraries_found() {
  const std::string text = nvrtc::version() + " (NVRTC), ";
  try {
    return text + "cuBLASLt " + Blas::version();
  } catch (const hal::Failure&) {
    return text + "no cuBLASLt";
  }
}

tenon_status describe_device(std::uint32_t index, const char* const* options,
                             tenon_device_info* info) {
  return hal::guard([&] {
    cache_from(options);
    const CUdevice device = device_at(index);
    tenon_device_info ours{.kind = TENON_DEVICE_ACCELERATOR,
                           .traits = TENON_TRAIT_DIVISIBLE_BUFFERS | TENON_TRAIT_SPECIALISES,
                           .alignment = 256};
    std::size_t memory_bytes = 0;
    TENON_CUDA(cuDeviceTotalMem, &memory_bytes, device);
    ours.memory_bytes = memory_bytes;
    ours.generation = capability_of(device);
    TENON_CUDA(cuDeviceGetName, ours.name, sizeof ours.name - 1, device);
    hal::set_text(ours.driver_version, version_text(driver.version));
    hal::set_text(ours.sdk_version, libraries_found());
    hal::write_struct(info, ours);
  });
}

tenon_status open_device(std::uint32_t index, const char* const* options, tenon_device** device) {
  return hal::guard([&] { *device = new tenon_device(device_at(index), cache_from(options)); });
}

void close_device(tenon_device* device) { delete device; }

tenon_status allocate(tenon_device* device, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address) {
  // Buffers this small come and go with streams. Large ones go when the host wants memory back.
  constexpr std::uint64_t small = 64 << 10;
  return enter(*device, [&] {
    using Origin = tenon_buffer::Origin;
    const bool pinned = kind == TENON_MEMORY_PINNED;
    if (!pinned && kind != TENON_MEMORY_DEVICE) {
      throw hal::Failure(TENON_INVALID_ARGUMENT, "unknown kind of memory");
    }
    *buffer = new tenon_buffer(
        device->allocate(pinned ? Origin::pinned : Origin::device, bytes, bytes <= small));
    *address = pinned ? reinterpret_cast<void*>((*buffer)->pointer) : nullptr;
  });
}

void deallocate(tenon_device* device, tenon_buffer* buffer) {
  const Relaxed relaxed(device->context());
  device->deallocate(*buffer);
  delete buffer;
}

tenon_status create_stream(tenon_device* device, tenon_stream** stream) {
  return enter(*device, [&] { *stream = new tenon_stream(*device); });
}

void destroy_stream(tenon_stream* stream) { delete stream; }

tenon_status copy(tenon_stream* stream, const tenon_copy* command) {
  return enter_command(*stream, command->correlation,
                       [&] { queue_copy(stream->native, *command); });
}

void release_event(tenon_event* event) {
  event->pool.give_back(event->native);
  delete event;
}

tenon_status record_event(tenon_stream* stream, std::uint32_t flags, tenon_event** event) {
  return enter_command(*stream, 0, [&] {
    tenon_device& device = stream->device;
    EventPool& pool = (flags & TENON_EVENT_TIMED) != 0 ? device.timed_events : device.events;
    std::unique_ptr<tenon_event, decltype(&release_event)> made(
        new tenon_event{device, pool, pool.take()}, release_event);
    TENON_CUDA(cuEventRecord, made->native, stream->native);
    *event = made.release();
  });
}

// Whatever else goes wrong with a live event is a fault of the work before it.
tenon_status outcome(tenon_device& device, CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return TENON_OK;
  if (result == CUDA_ERROR_NOT_READY) return TENON_BUSY;
  return device.report(hal::guard([&] { fail(result, call, TENON_DEVICE_LOST); }));
}

// A thread that has slept wakes about 0.1 ms late, so it sleeps only where that matters little.
tenon_status wait_event(tenon_event* event) {
  const Relaxed relaxed(event->device.context());
  const auto bedtime = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
  while (driver.cuEventQuery(event->native) == CUDA_ERROR_NOT_READY &&
         std::chrono::steady_clock::now() < bedtime) {
    std::this_thread::yield();
  }
  return outcome(event->device, driver.cuEventSynchronize(event->native), "cuEventSynchronize");
}

tenon_status query_event(tenon_event* event) {
  const Relaxed relaxed(event->device.context());
  const tenon_status status =
      outcome(event->device, driver.cuEventQuery(event->native), "cuEventQuery");
  if (status != TENON_OK) return status;
  // This returns at once. The pool is sure to trim a release only after a wait has passed it.
  return outcome(event->device, driver.cuEventSynchronize(event->native), "cuEventSynchronize");
}

tenon_status stream_wait_event(tenon_stream* stream, tenon_event* event) {
  return enter_command(*stream, 0, [&] {
    TENON_CUDA(cuStreamWaitEvent, stream->native, event->native, CU_EVENT_WAIT_DEFAULT);
  });
}

tenon_status elapsed_time(tenon_event* start, tenon_event* end, std::int64_t* nanoseconds) {
  return enter(start->device,
               [&] { *nanoseconds = nanoseconds_between(start->native, end->native); });
}

tenon_status gc_allocate(tenon_stream* stream, std::uint64_t bytes, tenon_buffer** buffer,
                         void** address) {
  return enter(stream->device, [&] {
    *buffer = new tenon_buffer{stream->device.allocate_on(stream->native, bytes),
                               tenon_buffer::Origin::device};
    *address = nullptr;
  });
}

tenon_status gc_release(tenon_stream* stream, tenon_buffer* buffer) {
  return enter(stream->device, [&] {
    const CUresult result = driver.cuMemFreeAsync(buffer->pointer, stream->native);
    if (status_of(result) != TENON_DEVICE_LOST) check(result, "cuMemFreeAsync");
    delete buffer;
  });
}

tenon_status trim(tenon_device* device) {
  return enter(*device, [&] { TENON_CUDA(cuMemPoolTrimTo, device->pool(), 0); });
}

tenon_status usage(tenon_device* device, std::uint64_t* reserved_bytes) {
  return enter(*device, [&] {
    TENON_CUDA(cuMemPoolGetAttribute, device->pool(), CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
               reserved_bytes);
  });
}

// The pool keeps what is freed, and the driver counts that as used.
tenon_status free_memory(tenon_device* device, std::uint64_t* bytes) {
  return enter(*device, [&] {
    std::size_t free = 0, total = 0;
    cuuint64_t reserved = 0, used = 0;
    TENON_CUDA(cuMemGetInfo, &free, &total);
    if (CUmemoryPool pool = device->pool()) {
      TENON_CUDA(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
      TENON_CUDA(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    }
    *bytes = std::min<std::uint64_t>(total, free + reserved - std::min(used, reserved));
  });
}

const void* find_table(tenon_device* device, const char* name, std::uint32_t version) {
  const auto is = [&](std::string_view table, std::uint32_t table_version) {
    return table == name && table_version == version;
  };
  if (is(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION)) return &interop_table;
  if (device == nullptr) return nullptr;
  if (is(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION)) return &kernels_table;
  if (is(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION)) return &graph_table;
  if (is(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION)) return &profiler_table;
  if (is(TENON_GC_TABLE, TENON_GC_VERSION) && device->pool() != nullptr) return &gc_table;
  return nullptr;
}

constexpr tenon_plugin plugin{.size = sizeof plugin,
                              .abi_major = TENON_ABI_MAJOR,
                              .abi_minor = TENON_ABI_MINOR,
                              .name = "cuda",
                              .count_devices = count_devices,
                              .describe_device = describe_device,
                              .open_device = open_device,
                              .close_device = close_device,
                              .allocate = allocate,
                              .deallocate = deallocate,
                              .create_stream = create_stream,
                              .destroy_stream = destroy_stream,
                              .copy = copy,
                              .record_event = record_event,
                              .query_event = query_event,
                              .wait_event = wait_event,
                              .stream_wait_event = stream_wait_event,
                              .release_event = release_event,
                              .elapsed_time = elapsed_time,
                              .find_table = find_table,
                              .free_memory = free_memory};

}  // namespace

const tenon_gc_table gc_table{.size = sizeof gc_table,
                              .allocate = gc_allocate,
                              .release = gc_release,
                              .trim = trim,
                              .usage = usage};

}  // namespace tenon::cuda

const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  tenon::hal::host = host;
  return &tenon::cuda::plugin;
}
