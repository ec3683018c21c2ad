// The entry point, devices, memory, streams, copies and events.
#include "objects.hpp"

struct tenon_event : tenon::vulkan::Timestamp {
  const tenon::vulkan::Adapter& adapter;
};

namespace tenon::vulkan {
namespace {

using hal::guard;

// A smaller copy gains less from the transfer queue than its two submissions cost.
constexpr std::uint64_t least_transfer_bytes = 1 << 20;

const Adapter& adapter_at(std::uint32_t index) {
  const auto& adapters = all_adapters();
  if (index >= adapters.size()) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "there is no Vulkan device " +
                                                   std::to_string(index) + "; the last is " +
                                                   std::to_string(adapters.size() - 1));
  }
  return adapters[index];
}

gpu::DiskCache cache_from(const char* const* options) {
  return gpu::DiskCache(hal::Options(options, {"cache"}).text("cache"));
}

tenon_status count_devices(std::uint32_t* count) {
  return guard([&] { *count = static_cast<std::uint32_t>(all_adapters().size()); });
}

tenon_status describe_device(std::uint32_t index, const char* const* options,
                             tenon_device_info* info) {
  return guard([&] {
    cache_from(options);
    hal::write_struct(info, adapter_at(index).info);
  });
}

tenon_status open_device(std::uint32_t index, const char* const* options, tenon_device** device) {
  return guard([&] { *device = new tenon_device(adapter_at(index), cache_from(options)); });
}

void close_device(tenon_device* device) { delete device; }

tenon_status allocate(tenon_device* device, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address) {
  return guard([&] {
    if (kind != TENON_MEMORY_DEVICE && kind != TENON_MEMORY_PINNED) {
      hal::decline("unknown kind of memory " + std::to_string(kind));
    }
    const Purpose purpose = kind == TENON_MEMORY_PINNED ? Purpose::pinned : Purpose::device;
    *buffer = device->heap.allocate(purpose, bytes).release();
    *address = (*buffer)->mapping;
  });
}

void deallocate(tenon_device* /*device*/, tenon_buffer* buffer) { delete buffer; }

tenon_status free_memory(tenon_device* device, std::uint64_t* bytes) {
  return guard([&] { *bytes = device->heap.free_bytes(); });
}

tenon_status create_stream(tenon_device* device, tenon_stream** stream) {
  return guard([&] { *stream = new tenon_stream(*device); });
}

void destroy_stream(tenon_stream* stream) { delete stream; }

// An adopted buffer may belong to the compute queue alone.
bool suits_transfer_queue(const tenon_copy& copy) {
  return copy.bytes >= least_transfer_bytes && copy.source->owned && copy.target->owned &&
         (copy.source->mapping != nullptr || copy.target->mapping != nullptr);
}

tenon_status copy(tenon_stream* stream, const tenon_copy* copy) {
  return guard([&] {
    using enum CommandBuffer::Kind;
    const bool aside =
        stream->device.context.transfer_queue() != nullptr && suits_transfer_queue(*copy);
    stream->queue(copy->correlation, aside ? transfer : compute,
                  [&](Arguments& arguments, std::vector<Step>& steps) {
                    list_steps(*copy, arguments, steps);
                  });
  });
}

tenon_status flush(tenon_stream* stream) {
  return guard([&] { stream->flush(); });
}

tenon_status record_event(tenon_stream* stream, std::uint32_t flags, tenon_event** result) {
  return guard([&] {
    const Timestamp place =
        (flags & TENON_EVENT_TIMED) != 0 ? stream->timestamp() : Timestamp{stream->end()};
    if ((flags & TENON_EVENT_LAZY) == 0) stream->flush();
    *result = new tenon_event{place, stream->device.context.adapter};
  });
}

tenon_status query_event(tenon_event* event) {
  bool done = false;
  const tenon_status status = guard([&] { done = event->point.is_done(); });
  return status == TENON_OK && !done ? TENON_BUSY : status;
}

tenon_status wait_event(tenon_event* event) {
  return guard([&] { event->point.timeline->wait(event->point.value); });
}

tenon_status stream_wait_event(tenon_stream* stream, tenon_event* event) {
  return guard([&] { stream->wait_for(event->point); });
}

void release_event(tenon_event* event) { delete event; }

tenon_status elapsed_time(tenon_event* start, tenon_event* end, std::int64_t* nanoseconds) {
  return guard([&] {
    if (!start->ticks || !end->ticks) hal::decline("an event has no time");
    *nanoseconds =
        nanoseconds_of(end->adapter, ticks_between(end->adapter, *start->ticks, *end->ticks));
  });
}

const void* find_table(tenon_device* device, const char* name, std::uint32_t version) {
  const auto is = [&](std::string_view table, std::uint32_t known) {
    return table == name && version == known;
  };
  if (is(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION)) return &kernels_table;
  if (is(TENON_GRAPH_TABLE, TENON_GRAPH_VERSION)) return &graph_table;
  if (is(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION)) return &interop_table;
  const bool has_clock = device != nullptr && device->context.adapter.has_clock;
  return has_clock && is(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION) ? &profiler_table : nullptr;
}

constexpr tenon_plugin plugin{.size = sizeof plugin,
                              .abi_major = TENON_ABI_MAJOR,
                              .abi_minor = TENON_ABI_MINOR,
                              .name = "vulkan",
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
                              .free_memory = free_memory,
                              .flush = flush};

}  // namespace
}  // namespace tenon::vulkan

const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  tenon::hal::host = host;
  return &tenon::vulkan::plugin;
}
