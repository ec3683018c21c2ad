// The entry point, and the required functions for devices, streams and events.
#include "cpu_kernels/host.hpp"
#include "tables.hpp"

namespace npusim {
namespace {

std::uint64_t live_count(const Device& device, Type type) {
  return device.live[static_cast<std::size_t>(type)];
}

void require_room(const Device& device, Type type, std::uint32_t limit, const char* plural) {
  if (live_count(device, type) < limit) return;
  throw hal::Failure(TENON_OUT_OF_MEMORY, "all " + std::to_string(limit) + " of the simulator's " +
                                              plural + " are in use");
}

tenon_status count_devices(std::uint32_t* count) {
  *count = device_count;
  return TENON_OK;
}

tenon_status describe_device(std::uint32_t index, const char* const* options,
                             tenon_device_info* info) {
  return hal::guard([&] { hal::write_struct(info, Settings(index, options).info); });
}

tenon_status open_device(std::uint32_t index, const char* const* options, tenon_device** result) {
  return hal::guard([&] {
    const Settings settings(index, options);
    const auto device = std::make_shared<Device>(settings);
    Panel& panel = *device->panel;
    Lock lock(panel.mutex);
    device->start();
    if (settings.fail_call != 0) panel.fail_at = panel.counters[NPUSIM_CALLS] + settings.fail_call;
    if (settings.lose_call != 0) panel.lose_at = panel.counters[NPUSIM_CALLS] + settings.lose_call;
    try {
      tenon::cpu::require_room_to_prepare_thread();
      panel.devices.push_back(device);
      *result = issue<tenon_device>(*device, device);
    } catch (...) {
      std::erase(panel.devices, device);
      device->stop(lock);
      throw;
    }
  });
}

// A device with objects left stays open, so that they remain safe to use.
void close_device(tenon_device* handle) {
  enter<Device>("close_device", handle, Mode::quiet, [](Device& device, Device&, Lock& lock) {
    std::string left;
    for (const auto& [type, plural] : {std::pair{Type::buffer, " buffers"},
                                       {Type::stream, " streams"},
                                       {Type::event, " events"},
                                       {Type::kernel, " kernels"},
                                       {Type::graph, " graphs"}}) {
      const std::uint64_t count = live_count(device, type);
      if (count != 0) left += (left.empty() ? "" : ", ") + std::to_string(count) + plural;
    }
    if (!left.empty()) throw Violation("not yet released: " + left);
    device.lose();
    device.wait_for_running_command(lock);
    trim_cache(device);
    std::erase_if(device.panel->devices, [&](const auto& open) { return open.get() == &device; });
    retire_handle(device);
    device.panel->changed.notify_all();
    device.stop(lock);
  });
}

tenon_status create_stream(tenon_device* handle, tenon_stream** result) {
  return enter<Device>("create_stream", handle, Mode::working, [&](Device& device, Device&) {
    require_room(device, Type::stream, device.settings.info.max_streams, "streams");
    const auto stream = std::make_shared<Stream>();
    stream->number = ++device.counter(NPUSIM_STREAMS_CREATED);
    device.take_lane(*stream);
    device.streams.push_back(stream);
    *result = issue<tenon_stream>(device, stream);
  });
}

void destroy_stream(tenon_stream* handle) {
  const auto body = [](Stream& stream, Device& device, Lock& lock) {
    if (device.lost) device.wait_for_running_command(lock);
    retire_handle(stream);
    device.flush(stream);
    device.leave_lane(stream);
    // With commands left it stays in the list, and they still run.
    std::erase_if(device.streams, [&](auto& s) { return s.get() == &stream && s->queue.empty(); });
    demand(device.seen_finished(stream.last_use), "the host has not seen its commands finish");
  };
  enter<Stream>("destroy_stream", handle, Mode::quiet, body);
}

tenon_status copy(tenon_stream* handle, const tenon_copy* command) {
  return enter<Stream>("copy", handle, Mode::working, [&](Stream& stream, Device& device) {
    const auto work = std::make_shared<Work>(copy_work(device, command));
    device.queue_work(stream, work, command->correlation, flags_of(*command));
    ++device.counter(NPUSIM_COPIES);
  });
}

tenon_status record_event(tenon_stream* handle, std::uint32_t flags, tenon_event** result) {
  return enter<Stream>("record_event", handle, Mode::working, [&](Stream& stream, Device& device) {
    require_room(device, Type::event, device.settings.info.max_events, "events");
    const auto event = std::make_shared<Event>();
    event->clock = stream.clock;
    event->timed = (flags & TENON_EVENT_TIMED) != 0;
    if (event->timed) ++device.counter(NPUSIM_TRACING_CALLS);
    const bool lazy = (flags & TENON_EVENT_LAZY) != 0;
    demand(!lazy || device.settings.batch != 0, "a lazy event was not asked for");
    event->held_back = lazy;
    device.queue(stream, {.signalled = event});
    if (!lazy) device.flush(stream);
    *result = issue<tenon_event>(device, event);
  });
}

tenon_status flush(tenon_stream* handle) {
  return enter<Stream>("flush", handle, Mode::working,
                       [](Stream& stream, Device& device) { device.flush(stream); });
}

void demand_flushed(const Event& event) {
  demand(!event.held_back || event.state != TENON_BUSY,
         "the event is lazy, and its stream has not been flushed since");
}

// Tells the host the event's state: from here on it may rely on a finished one.
tenon_status reveal(const Event& event) {
  if (event.state == TENON_DEVICE_LOST) throw_lost();
  if (event.state == TENON_OK) event.device->host_clock.join(event.clock);
  return event.state;
}

tenon_status query_event(tenon_event* handle) {
  tenon_status state = TENON_OK;
  const tenon_status status = enter<Event>("query_event", handle, Mode::quiet,
                                           [&](Event& event, Device&) { state = reveal(event); });
  return status == TENON_OK ? state : status;
}

tenon_status wait_event(tenon_event* handle) {
  const auto body = [](Event& event, Device& device, Lock& lock) {
    demand_flushed(event);
    ++device.counter(NPUSIM_HOST_WAITS);
    device.run_until(lock, [&] { return event.state != TENON_BUSY; });
    demand(event.handle != nullptr, "the event was released during the wait");
    reveal(event);
  };
  return enter<Event>("wait_event", handle, Mode::waiting, body);
}

tenon_status stream_wait_event(tenon_stream* handle, tenon_event* awaited) {
  const auto body = [&](Stream& stream, Device& device) {
    const auto event = find<Event>(awaited, &device);
    demand_flushed(*event);
    device.queue(stream, {.awaited = event});
    stream.clock.join(event->clock);
    ++device.counter(NPUSIM_STREAM_WAITS);
  };
  return enter<Stream>("stream_wait_event", handle, Mode::working, body);
}

void release_event(tenon_event* handle) {
  enter<Event>("release_event", handle, Mode::quiet,
               [](Event& event, Device&) { retire_handle(event); });
}

tenon_status elapsed_time(tenon_event* first, tenon_event* second, std::int64_t* nanoseconds) {
  return enter<Event>("elapsed_time", first, Mode::working, [&](Event& start, Device& device) {
    const auto end = find<Event>(second, &device);
    demand(start.timed && end->timed, "an event is not timed");
    demand(start.state == TENON_OK && end->state == TENON_OK, "an event has not finished");
    *nanoseconds = end->time - start.time;
  });
}

const void* find_table(tenon_device* handle, const char* name, std::uint32_t version) {
  struct Offer {
    std::string_view name;
    std::uint32_t version;
    std::uint32_t generation;  // the first that has it; 0 if it needs no device
    const void* table;
  };
  static const Offer offers[]{{NPUSIM_CONTROL_TABLE, NPUSIM_CONTROL_VERSION, 0, &control_table},
                              {TENON_KERNELS_TABLE, TENON_KERNELS_VERSION, 1, &kernels_table},
                              {TENON_GC_TABLE, TENON_GC_VERSION, 2, &gc_table},
                              {TENON_GRAPH_TABLE, TENON_GRAPH_VERSION, 2, &graph_table},
                              {TENON_PROFILER_TABLE, TENON_PROFILER_VERSION, 2, &profiler_table},
                              {TENON_STORAGE_TABLE, TENON_STORAGE_VERSION, 2, &storage_table},
                              {TENON_INTEROP_TABLE, TENON_INTEROP_VERSION, 2, &interop_table}};
  std::uint32_t generation = 0;
  if (handle != nullptr) {
    enter<Device>("find_table", handle, Mode::quiet,
                  [&](Device& device, Device&) { generation = device.settings.info.generation; });
  }
  for (const Offer& offer : offers) {
    if (offer.name == name && offer.version == version && offer.generation <= generation) {
      return offer.table;
    }
  }
  return nullptr;
}

constexpr tenon_plugin plugin{.size = sizeof(tenon_plugin),
                              .abi_major = TENON_ABI_MAJOR,
                              .abi_minor = TENON_ABI_MINOR,
                              .name = "npusim",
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
}  // namespace npusim

// A test that only wants the control panel passes NULL.
const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  if (host != nullptr) tenon::hal::host = host;
  return &npusim::plugin;
}
