// The cpu plugin's tables.
#include <malloc.h>

#include <system_error>

#include "cpu_kernels/host.hpp"
#include "stream.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/helper.hpp"
#include "tenon/hal/interop.h"

namespace tenon::cpu {
namespace {

using hal::guard;

void check_name(std::uint32_t index, const char* const* options) {
  if (index != 0) throw hal::Failure(TENON_INVALID_ARGUMENT, "there is one CPU device, number 0");
  const hal::Options none(options, {});
}

void give_buffer(tenon_buffer* made, tenon_buffer** buffer, void** address) {
  *buffer = made;
  *address = made->data;
}

tenon_status explained(tenon_status status) {
  if (status != TENON_DEVICE_LOST) return status;
  return hal::host->fail(status, 0, "a kernel found no host memory for its scratch");
}

constexpr tenon_kernels_table kernels_table{
    .size = sizeof(tenon_kernels_table),
    .prepare =
        [](tenon_device*, const tenon_signature* signature, tenon_kernel** kernel,
           std::uint32_t* flags) {
          return guard([&] {
            *kernel = new tenon_kernel{Kernel(*signature)};
            *flags = (*kernel)->kernel.flags();
          });
        },
    .workspace_size =
        [](tenon_kernel* kernel, const tenon_launch* launch, std::uint64_t* bytes) {
          return guard([&] { *bytes = kernel->kernel.workspace_bytes(*launch); });
        },
    .launch =
        [](tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* launch) {
          return guard([&] { stream->launch(kernel->kernel, *launch); });
        },
    .release = [](tenon_kernel* kernel) { delete kernel; }};

// Host memory is usable at once, and goes back to the system as soon as a stream passes its
// release.
constexpr tenon_gc_table gc_table{
    .size = sizeof(tenon_gc_table),
    .allocate =
        [](tenon_stream* stream, std::uint64_t bytes, tenon_buffer** buffer, void** address) {
          return guard(
              [&] { give_buffer(stream->device().allocate(bytes, false), buffer, address); });
        },
    .release = [](tenon_stream* stream,
                  tenon_buffer* buffer) { return guard([&] { stream->release(buffer); }); },
    .trim = [](tenon_device*) { return guard([] { malloc_trim(0); }); },
    .usage = [](tenon_device* device,
                std::uint64_t* bytes) { return guard([&] { *bytes = device->reserved_bytes; }); }};

constexpr tenon_graph_table graph_table{
    .size = sizeof(tenon_graph_table),
    .build =
        [](tenon_device*, const tenon_graph_description* description, tenon_graph** graph) {
          return guard([&] { *graph = new tenon_graph(*description); });
        },
    .launch =
        [](tenon_stream* stream, tenon_graph* graph, std::uint64_t correlation) {
          return guard([&] { stream->launch(*graph, correlation); });
        },
    .release = [](tenon_graph* graph) { delete graph; }};

constexpr tenon_profiler_table profiler_table{
    .size = sizeof(tenon_profiler_table),
    .start =
        [](tenon_device* device, const char* const*) {
          return guard([&] { device->recorder.set_recording(true); });
        },
    .stop =
        [](tenon_device* device) { return guard([&] { device->recorder.set_recording(false); }); },
    .collect =
        [](tenon_device* device, tenon_record_sink sink, void* user, std::uint64_t* dropped) {
          return guard([&] { *dropped = device->recorder.collect(sink, user); });
        },
    .read_clocks =
        [](tenon_device*, std::int64_t* device_time, std::int64_t* host_time) {
          return guard([&] { *device_time = *host_time = boot_time(); });
        }};

constexpr tenon_storage_table storage_table{
    .size = sizeof(tenon_storage_table),
    .read =
        [](tenon_device*, const tenon_file_transfer* transfer) {
          return guard([&] { read_file(*transfer, transfer->buffer->data); });
        },
    .write =
        [](tenon_device*, const tenon_file_transfer* transfer) {
          return guard([&] { write_file(*transfer, transfer->buffer->data); });
        }};

constexpr tenon_interop_table interop_table{
    .size = sizeof(tenon_interop_table),
    .api = "host",
    .begin_native =
        [](tenon_stream* stream, std::uint64_t correlation, tenon_native_stream*) {
          return guard([&] { stream->begin_native(correlation); });
        },
    .end_native = [](tenon_stream* stream) { return guard([&] { stream->end_native(); }); },
    .native_memory = [](tenon_buffer* buffer) -> void* { return buffer->data; },
    .adopt_buffer =
        [](tenon_device*, void* memory, std::uint64_t bytes, tenon_buffer** buffer,
           void** address) {
          return guard([&] {
            if (memory == nullptr) throw hal::Failure(TENON_INVALID_ARGUMENT, "the memory is null");
            give_buffer(new tenon_buffer{static_cast<std::byte*>(memory), bytes,
                                         tenon_buffer::Origin::adopted, false},
                        buffer, address);
          });
        }};

const void* find_table(tenon_device*, const char* name, std::uint32_t version) {
  const auto is = [&](std::string_view table, std::uint32_t known) {
    return table == name && version == known;
  };
  if (is(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION)) return &kernels_table;
  if (is(TENON_GC_TABLE, TENON_GC_VERSION)) return &gc_table;
  if (is(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION)) return &graph_table;
  if (is(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION)) return &profiler_table;
  if (is(TENON_STORAGE_TABLE, TENON_STORAGE_VERSION)) return &storage_table;
  if (is(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION)) return &interop_table;
  return nullptr;
}

tenon_status allocate(tenon_device* device, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address) {
  return guard([&] {
    if (kind != TENON_MEMORY_DEVICE && kind != TENON_MEMORY_PINNED) {
      throw hal::Failure(TENON_UNSUPPORTED, "memory of kind " + std::to_string(kind));
    }
    give_buffer(device->allocate(bytes, kind == TENON_MEMORY_PINNED), buffer, address);
  });
}

tenon_status create_stream(tenon_device* device, tenon_stream** stream) {
  return guard([&] {
    try {
      *stream = new tenon_stream(*device);
    } catch (const std::system_error& error) {
      throw hal::Failure(TENON_OUT_OF_MEMORY,
                         std::string("cannot start the stream's thread: ") + error.what(),
                         error.code().value());
    }
  });
}

tenon_status elapsed_time(tenon_event* start, tenon_event* end, std::int64_t* nanoseconds) {
  return guard([&] {
    if (start->status() == TENON_BUSY || end->status() == TENON_BUSY) {
      throw hal::Failure(TENON_BUSY, "both events must have finished");
    }
    *nanoseconds = end->time() - start->time();
  });
}

constexpr tenon_plugin plugin{
    .size = sizeof(tenon_plugin),
    .abi_major = TENON_ABI_MAJOR,
    .abi_minor = TENON_ABI_MINOR,
    .name = "cpu",
    .count_devices = [](std::uint32_t* count) { return guard([&] { *count = 1; }); },
    .describe_device =
        [](std::uint32_t index, const char* const* options, tenon_device_info* info) {
          return guard([&] {
            check_name(index, options);
            hal::write_struct(info, describe_host());
          });
        },
    .open_device =
        [](std::uint32_t index, const char* const* options, tenon_device** device) {
          return guard([&] {
            check_name(index, options);
            *device = new tenon_device;
          });
        },
    .close_device = [](tenon_device* device) { delete device; },
    .allocate = allocate,
    .deallocate = [](tenon_device* device, tenon_buffer* buffer) { device->deallocate(buffer); },
    .create_stream = create_stream,
    .destroy_stream = [](tenon_stream* stream) { delete stream; },
    .copy = [](tenon_stream* stream,
               const tenon_copy* copy) { return guard([&] { stream->copy(*copy); }); },
    .record_event = [](tenon_stream* stream, std::uint32_t,
                       tenon_event** event) { return guard([&] { *event = stream->record(); }); },
    .query_event = [](tenon_event* event) { return explained(event->status()); },
    .wait_event = [](tenon_event* event) { return explained(event->wait()); },
    .stream_wait_event =
        [](tenon_stream* stream, tenon_event* event) {
          return guard([&] { stream->wait_for(*event); });
        },
    .release_event = [](tenon_event* event) { event->release(); },
    .elapsed_time = elapsed_time,
    .find_table = find_table,
    .free_memory = [](tenon_device*,
                      std::uint64_t* bytes) { return guard([&] { *bytes = available_bytes(); }); }};

}  // namespace
}  // namespace tenon::cpu

extern "C" const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  if (host->abi_major != TENON_ABI_MAJOR) {
    host->fail(TENON_UNSUPPORTED, 0, "the host has another major version of the ABI");
    return nullptr;
  }
  tenon::hal::host = host;
  return &tenon::cpu::plugin;
}
