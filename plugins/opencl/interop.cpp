// The interop table. An adopted object is retained, so releasing ours leaves the caller's.
#include "objects.hpp"

namespace tenon::opencl {
namespace {

using hal::guard;

void require(bool condition, const std::string& problem) {
  if (!condition) throw hal::Failure(TENON_INVALID_ARGUMENT, problem);
}

tenon_status begin_native(tenon_stream* stream, std::uint64_t correlation,
                          tenon_native_stream* native) {
  return guard([&] {
    stream->native = Command(*stream, correlation);
    stream->native.begin_foreign();
    hal::write_struct(native, {.context = stream->device->context.get(),
                               .device = stream->device->id,
                               .queue = stream->queue.get()});
  });
}

tenon_status end_native(tenon_stream* stream) {
  return guard([&] {
    Command command = std::move(stream->native);
    command.end_foreign();
    command.finish();
  });
}

void* native_memory(tenon_buffer* buffer) { return buffer->memory.get(); }

tenon_status adopt_device(void* native_context, void* native_device, std::uint32_t* index,
                          tenon_device** device) {
  return guard([&] {
    auto* const context = static_cast<cl_context>(native_context);
    auto* const id = static_cast<cl_device_id>(native_device);
    const auto& devices = all_devices();
    const auto found = std::ranges::find(devices, id);
    require(found != devices.end(),
            "the cl_device_id is not a whole device of OpenCL 1.2 or later");
    check(clRetainContext(context), "clRetainContext");
    *device = new tenon_device(Context(context), id, {});
    *index = static_cast<std::uint32_t>(found - devices.begin());
  });
}

tenon_status adopt_stream(tenon_device* device, void* native_queue, tenon_stream** stream) {
  return guard([&] {
    auto* const queue = static_cast<cl_command_queue>(native_queue);
    require(queue != nullptr, "the queue is null");
    require(property<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT) ==
                    device->context.get() &&
                property<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE) == device->id,
            "the queue belongs to another context or device: adopt those first");
    const auto properties =
        property<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
    require((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0,
            "the queue runs commands out of order");
    check(clRetainCommandQueue(queue), "clRetainCommandQueue");
    *stream = new tenon_stream{.device = device, .queue = Queue(queue), .adopted = true};
  });
}

tenon_status adopt_buffer(tenon_device* device, void* native, std::uint64_t bytes,
                          tenon_buffer** buffer, void** address) {
  return guard([&] {
    auto* const memory = static_cast<cl_mem>(native);
    require(memory != nullptr, "the memory object is null");
    require(
        property<cl_context>(clGetMemObjectInfo, memory, CL_MEM_CONTEXT) == device->context.get(),
        "the memory object belongs to another context: adopt that first");
    require(property<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE) ==
                CL_MEM_OBJECT_BUFFER,
            "the memory object is not a buffer");
    // Any operator may read or write a tensor, and the driver need not notice the breach.
    require((property<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS) &
             (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY)) == 0,
            "kernels may only read or only write the buffer: create it with CL_MEM_READ_WRITE");
    const auto size = property<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
    require(bytes <= size, "the buffer has " + std::to_string(size) + " bytes, and " +
                               std::to_string(bytes) + " are needed");
    auto* const parent = property<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT);
    const auto offset = property<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_OFFSET);
    check(clRetainMemObject(memory), "clRetainMemObject");
    *buffer = new tenon_buffer{.memory = Memory(memory), .parent = parent, .offset = offset};
    *address = nullptr;
  });
}

std::uint64_t locate_buffer(tenon_buffer* buffer, void** parent) {
  *parent = buffer->parent != nullptr ? buffer->parent : buffer->memory.get();
  return buffer->offset;
}

}  // namespace

const tenon_interop_table interop_table{.size = sizeof interop_table,
                                        .api = "opencl",
                                        .begin_native = begin_native,
                                        .end_native = end_native,
                                        .native_memory = native_memory,
                                        .adopt_device = adopt_device,
                                        .adopt_stream = adopt_stream,
                                        .adopt_buffer = adopt_buffer,
                                        .locate_buffer = locate_buffer};

}  // namespace tenon::opencl
