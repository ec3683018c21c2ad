// The "interop" table: users' own kernels and memory.
#include "tables.hpp"

namespace npusim {
namespace {

// There is no queue to give out, so the user's code does its work itself, on an idle stream.
tenon_status begin_native(tenon_stream* handle, std::uint64_t correlation,
                          tenon_native_stream* native) {
  const auto body = [&](Stream& stream, Device& device, Lock& lock) {
    NPUSIM_DEMAND_STRUCT(tenon_native_stream, native, size);
    const auto idle = std::make_shared<Event>();
    device.queue(stream, {.signalled = idle});
    device.flush(stream);
    device.run_until(lock, [&] { return idle->state != TENON_BUSY; });
    if (idle->state != TENON_OK) throw_lost();
    device.host_clock.join(stream.clock);
    if (correlation != 0) ++device.counter(NPUSIM_TRACING_CALLS);
    stream.native_thread = std::this_thread::get_id();
    stream.native_correlation = correlation;
    stream.native_start = device.now();
    hal::write_struct(native, {});
  };
  return enter<Stream>("begin_native", handle, Mode::working, body);
}

tenon_status end_native(tenon_stream* handle) {
  return enter<Stream>("end_native", handle, Mode::quiet, [](Stream& stream, Device& device) {
    demand(stream.native_thread == std::this_thread::get_id(),
           "this thread has not called begin_native");
    stream.native_thread = {};
    device.note({0, stream.native_correlation, stream.native_start, device.now(), "host"});
  });
}

void* native_memory(tenon_buffer* handle) {
  void* memory = nullptr;
  enter<Buffer>("native_memory", handle, Mode::quiet, [&](Buffer& buffer, Device&) {
    demand(!buffer.pinned, "the buffer is pinned");
    memory = buffer.reach(0, buffer.bytes);
  });
  return memory;
}

tenon_status adopt_buffer(tenon_device* handle, void* memory, std::uint64_t bytes,
                          tenon_buffer** buffer, void** address) {
  return enter<Device>("adopt_buffer", handle, Mode::working, [&](Device& device, Device&) {
    demand(memory != nullptr && bytes != 0, "the memory is NULL, or its size is zero");
    *buffer = issue<tenon_buffer>(device, std::make_shared<Buffer>(false, bytes, memory));
    *address = nullptr;
  });
}

std::uint64_t locate_buffer(tenon_buffer* handle, void** parent) {
  std::uint64_t address = 0;
  enter<Buffer>("locate_buffer", handle, Mode::quiet, [&](Buffer& buffer, Device&) {
    demand(!buffer.pinned, "the buffer is pinned");
    address = reinterpret_cast<std::uintptr_t>(buffer.data);
  });
  *parent = nullptr;
  return address;
}

}  // namespace

const tenon_interop_table interop_table{.size = sizeof interop_table,
                                        .api = "host",
                                        .begin_native = begin_native,
                                        .end_native = end_native,
                                        .native_memory = native_memory,
                                        .adopt_buffer = adopt_buffer,
                                        .locate_buffer = locate_buffer};

}  // namespace npusim
