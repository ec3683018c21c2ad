// The entry point, devices, streams, copies and events.
#include <bit>

#include "objects.hpp"

tenon_device::tenon_device(tenon::opencl::Context owned, cl_device_id device,
                           const tenon::opencl::Settings& settings)
    : id(device),
      info(tenon::opencl::describe(device)),
      context(std::move(owned)),
      mapping_queue(tenon::opencl::create_queue(context.get(), device)),
      clock_queue(tenon::opencl::create_queue(context.get(), device, CL_QUEUE_PROFILING_ENABLE)),
      programs(context.get(), device, settings.cache, settings.clblast) {}

namespace tenon::opencl {
namespace {

using hal::guard;

Settings settings_from(const char* const* list) {
  const hal::Options options(list, {"cache", "clblast"});
  const std::string_view clblast = options.text("clblast").value_or("on");
  if (clblast != "on" && clblast != "off") {
    throw hal::Failure(TENON_INVALID_ARGUMENT,
                       "option 'clblast' is on or off, not '" + std::string(clblast) + "'");
  }
  return {gpu::DiskCache(options.text("cache")), clblast == "on"};
}

cl_device_id device_at(std::uint32_t index) {
  const auto& devices = all_devices();
  if (index >= devices.size()) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "there is no OpenCL device " +
                                                   std::to_string(index) + "; the last is " +
                                                   std::to_string(devices.size() - 1));
  }
  return devices[index];
}

tenon_status count_devices(std::uint32_t* count) {
  return guard([&] { *count = static_cast<std::uint32_t>(all_devices().size()); });
}

tenon_status describe_device(std::uint32_t index, const char* const* options,
                             tenon_device_info* info) {
  return guard([&] {
    settings_from(options);
    hal::write_struct(info, describe(device_at(index)));
  });
}

tenon_status open_device(std::uint32_t index, const char* const* options, tenon_device** device) {
  return guard([&] {
    const Settings settings = settings_from(options);
    cl_device_id id = device_at(index);
    auto* const platform = property<cl_platform_id>(clGetDeviceInfo, id, CL_DEVICE_PLATFORM);
    const cl_context_properties properties[]{CL_CONTEXT_PLATFORM,
                                             reinterpret_cast<cl_context_properties>(platform), 0};
    Context context(
        create(clCreateContext, "clCreateContext", +properties, 1, &id, nullptr, nullptr));
    *device = new tenon_device(std::move(context), id, settings);
  });
}

void close_device(tenon_device* device) {
  clFinish(device->mapping_queue.get());
  if (device->used_clblast) clear_clblast_cache();
  delete device;
}

tenon_status create_stream(tenon_device* device, tenon_stream** stream) {
  return guard(
      [&] { *stream = new tenon_stream{device, create_queue(device->context.get(), device->id)}; });
}

// Commands may still be running if the device was lost. On an adopted queue, the caller's own work
// may follow them, and this does not wait for that where an event marks their end.
void destroy_stream(tenon_stream* stream) {
  if (!stream->adopted || stream->unmarked) {
    finish(stream->queue.get());
  } else if (stream->after_commands) {
    clFlush(stream->queue.get());
    sleep_until(stream->after_commands);
  }
  delete stream;
}

// A fill copies its pattern at once, which is a power of two of bytes and as well aligned.
void write_inline(tenon_stream& stream, const tenon_copy& copy, Command& command) {
  for (std::uint64_t done = 0; done < copy.bytes;) {
    const std::uint64_t offset = copy.target_offset + done;
    const std::uint64_t bytes = std::uint64_t{1}
                                << std::countr_zero(offset | std::bit_floor(copy.bytes - done));
    const cl_int code = clEnqueueFillBuffer(stream.queue.get(), copy.target->memory.get(),
                                            static_cast<const std::byte*>(copy.data) + done, bytes,
                                            offset, bytes, 0, nullptr, command.next_event());
    if (code != CL_SUCCESS && done != 0) {
      throw hal::Failure(TENON_DEVICE_LOST, "clEnqueueFillBuffer failed in the middle of a copy",
                         code);
    }
    check(code, "clEnqueueFillBuffer");
    done += bytes;
  }
}

tenon_status copy(tenon_stream* stream, const tenon_copy* copy) {
  return guard([&] {
    Command command(*stream, copy->correlation);
    cl_command_queue queue = stream->queue.get();
    if (TENON_HAS_FIELD(tenon_copy, copy, data) && copy->data != nullptr) {
      write_inline(*stream, *copy, command);
      return command.finish();
    }
    const tenon_buffer& from = *copy->source;
    const tenon_buffer& to = *copy->target;
    if (from.address != nullptr) {
      check(clEnqueueWriteBuffer(queue, to.memory.get(), CL_FALSE, copy->target_offset, copy->bytes,
                                 from.address + copy->source_offset, 0, nullptr,
                                 command.next_event()),
            "clEnqueueWriteBuffer");
    } else if (to.address != nullptr) {
      check(
          clEnqueueReadBuffer(queue, from.memory.get(), CL_FALSE, copy->source_offset, copy->bytes,
                              to.address + copy->target_offset, 0, nullptr, command.next_event()),
          "clEnqueueReadBuffer");
    } else {
      check(clEnqueueCopyBuffer(queue, from.memory.get(), to.memory.get(), copy->source_offset,
                                copy->target_offset, copy->bytes, 0, nullptr, command.next_event()),
            "clEnqueueCopyBuffer");
    }
    command.finish();
  });
}

// It makes events complete with no further call, and lets other queues wait for them.
void start_held_work(tenon_stream& stream) {
  check(clFlush(stream.queue.get()), "clFlush");
  stream.unflushed = 0;
}

tenon_status flush(tenon_stream* stream) {
  return guard([&] { start_held_work(*stream); });
}

tenon_status record_event(tenon_stream* stream, std::uint32_t flags, tenon_event** event) {
  return guard([&] {
    if ((flags & TENON_EVENT_TIMED) != 0) keep_times(*stream);
    Event marker = enqueue_marker(stream->queue.get());
    if ((flags & TENON_EVENT_LAZY) == 0) start_held_work(*stream);
    if (stream->adopted && stream->unmarked) {
      check(clRetainEvent(marker.get()), "clRetainEvent");
      stream->after_commands = Event(marker.get());
    }
    stream->unmarked = false;
    *event = new tenon_event{std::move(marker)};
  });
}

tenon_status wait_event(tenon_event* event) {
  return guard([&] { wait_for(event->marker); });
}

// Only a wait makes a command's writes visible to the host; on a complete event, it returns
// at once.
tenon_status query_event(tenon_event* event) {
  const cl_int state = state_of(event->marker);
  if (state > CL_COMPLETE) return TENON_BUSY;
  return state == CL_COMPLETE ? wait_event(event) : guard([&] { throw fault(state); });
}

tenon_status stream_wait_event(tenon_stream* stream, tenon_event* event) {
  return guard([&] { enqueue_wait(stream->queue.get(), event->marker); });
}

void release_event(tenon_event* event) { delete event; }

tenon_status elapsed_time(tenon_event* start, tenon_event* end, std::int64_t* nanoseconds) {
  return guard([&] {
    *nanoseconds = time_of(end->marker, CL_PROFILING_COMMAND_END) -
                   time_of(start->marker, CL_PROFILING_COMMAND_END);
  });
}

const void* find_table(tenon_device* /*device*/, const char* name, std::uint32_t version) {
  const auto is = [&](std::string_view table, std::uint32_t known) {
    return table == name && version == known;
  };
  if (is(TENON_KERNELS_TABLE, TENON_KERNELS_VERSION)) return &kernels_table;
  if (is(TENON_GC_TABLE, TENON_GC_VERSION)) return &gc_table;
  if (is(TENON_PROFILER_TABLE, TENON_PROFILER_VERSION)) return &profiler_table;
  if (is(TENON_INTEROP_TABLE, TENON_INTEROP_VERSION)) return &interop_table;
  if (is(TENON_STORAGE_TABLE, TENON_STORAGE_VERSION)) return &storage_table;
  return nullptr;
}

constexpr tenon_plugin plugin{.size = sizeof plugin,
                              .abi_major = TENON_ABI_MAJOR,
                              .abi_minor = TENON_ABI_MINOR,
                              .name = "opencl",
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
                              .flush = flush};

}  // namespace
}  // namespace tenon::opencl

const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  tenon::hal::host = host;
  return &tenon::opencl::plugin;
}
