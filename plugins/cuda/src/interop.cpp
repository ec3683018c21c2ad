// The "interop" table.
#include <utility>

#include "device.hpp"

namespace tenon::cuda {
namespace {

void require(bool condition, const char* otherwise) {
  if (!condition) throw hal::Failure(TENON_INVALID_ARGUMENT, otherwise);
}

// The context stays current until `end_native`, for the user's own driver or runtime calls.
tenon_status begin_native(tenon_stream* stream, std::uint64_t correlation,
                          tenon_native_stream* native) {
  return hal::guard([&] {
    tenon_device& device = stream->device;
    TENON_CUDA(cuCtxPushCurrent, device.context());
    stream->native_span = device.profiler.begin(stream->native, correlation);
    hal::write_struct(native, {.context = device.context(),
                               .device = reinterpret_cast<void*>(std::intptr_t{device.native()}),
                               .queue = stream->native});
  });
}

tenon_status end_native(tenon_stream* stream) {
  return hal::guard([&] {
    stream->device.profiler.end(std::exchange(stream->native_span, {}));
    CUcontext popped = nullptr;
    TENON_CUDA(cuCtxPopCurrent, &popped);
  });
}

void* native_memory(tenon_buffer* buffer) { return reinterpret_cast<void*>(buffer->pointer); }

tenon_status adopt_device(void* native_context, void* native_device, std::uint32_t* index,
                          tenon_device** device) {
  return hal::guard([&] {
    start_driver();
    require(native_context != nullptr, "the context is null");
    auto* const context = static_cast<CUcontext>(native_context);
    const Current current(context);
    CUdevice owner = 0;
    TENON_CUDA(cuCtxGetDevice, &owner);
    require(owner == reinterpret_cast<std::intptr_t>(native_device),
            "the context belongs to another device");
    *index = 0;
    while (device_at(*index) != owner) ++*index;
    *device = new tenon_device(owner, gpu::DiskCache(std::nullopt), context);
  });
}

tenon_status adopt_stream(tenon_device* device, void* queue, tenon_stream** stream) {
  return enter(*device, [&] {
    // The default stream gets its other name, since a null queue tells users that there is none.
    auto* const native = queue == nullptr ? CU_STREAM_LEGACY : static_cast<CUstream>(queue);
    require(native != CU_STREAM_PER_THREAD,
            "the per-thread default stream cannot be adopted, since any thread may use a stream");
    CUcontext owner = nullptr;
    TENON_CUDA(cuStreamGetCtx, native, &owner);
    require(owner == device->context(), "the stream belongs to another context");
    *stream = new tenon_stream(*device, native);
  });
}

tenon_status adopt_buffer(tenon_device* device, void* memory, std::uint64_t /*bytes*/,
                          tenon_buffer** buffer, void** address) {
  return enter(*device, [&] {
    const auto pointer = reinterpret_cast<CUdeviceptr>(memory);
    int ordinal = 0;
    const CUresult result =
        driver.cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer);
    require(result != CUDA_ERROR_INVALID_VALUE, "the memory was not allocated through CUDA");
    check(result, "cuPointerGetAttribute");
    require(device_at(ordinal) == device->native(), "the memory belongs to another device");
    // A kernel would fault on another context's memory, or on write-combined host memory.
    CUdeviceptr for_kernels = 0;
    const CUresult mapping =
        driver.cuPointerGetAttribute(&for_kernels, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer);
    if (mapping != CUDA_ERROR_INVALID_VALUE) check(mapping, "cuPointerGetAttribute");
    require(mapping == CUDA_SUCCESS && for_kernels == pointer,
            "this context's kernels cannot reach the memory at that address");
    *buffer = new tenon_buffer{pointer, tenon_buffer::Origin::adopted};
    *address = nullptr;
  });
}

std::uint64_t locate_buffer(tenon_buffer* buffer, void** parent) {
  *parent = nullptr;
  return buffer->pointer;
}

}  // namespace

const tenon_interop_table interop_table{.size = sizeof interop_table,
                                        .api = "cuda",
                                        .begin_native = begin_native,
                                        .end_native = end_native,
                                        .native_memory = native_memory,
                                        .adopt_device = adopt_device,
                                        .adopt_stream = adopt_stream,
                                        .adopt_buffer = adopt_buffer,
                                        .locate_buffer = locate_buffer};

}  // namespace tenon::cuda
