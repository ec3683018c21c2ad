// The interop table. A program records its own commands into the stream's open command buffer.
#include "objects.hpp"

namespace tenon::vulkan {
namespace {

using hal::guard;

tenon_status begin_native(tenon_stream* stream, std::uint64_t correlation,
                          tenon_native_stream* native) {
  return guard([&] {
    stream->lent_timing = stream->device.profiler.begin(*stream, correlation);
    stream->lent = &stream->next_command();
    stream->lent->commands.full_barrier();
    const Context& context = stream->device.context;
    hal::write_struct(native, {.context = context.device,
                               .device = context.adapter.handle,
                               .queue = stream->lent->commands.handle()});
  });
}

tenon_status end_native(tenon_stream* stream) {
  stream->lent->commands.full_barrier();
  stream->device.profiler.end(*stream, stream->lent_timing);
  return TENON_OK;
}

void* native_memory(tenon_buffer* buffer) { return buffer->handle; }

tenon_status adopt_buffer(tenon_device* device, void* memory, std::uint64_t bytes,
                          tenon_buffer** buffer, void** address) {
  return guard([&] {
    *buffer = device->heap.adopt(static_cast<VkBuffer>(memory), bytes).release();
    *address = nullptr;
  });
}

std::uint64_t locate_buffer(tenon_buffer* buffer, void** parent) {
  *parent = nullptr;
  return buffer->address;
}

}  // namespace

const tenon_interop_table interop_table{.size = sizeof interop_table,
                                        .api = "vulkan",
                                        .begin_native = begin_native,
                                        .end_native = end_native,
                                        .native_memory = native_memory,
                                        .adopt_buffer = adopt_buffer,
                                        .locate_buffer = locate_buffer};

}  // namespace tenon::vulkan
