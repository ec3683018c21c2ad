// Working beside code that uses the driver directly.
//
//   api       context      device             queue              memory
//   "host"    nullptr      nullptr            nullptr            an address
//   "opencl"  cl_context   cl_device_id       cl_command_queue   cl_mem
//   "cuda"    CUcontext    CUdevice           CUstream           CUdeviceptr
//   "vulkan"  VkDevice     VkPhysicalDevice   VkCommandBuffer    VkBuffer
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct NativeState;
}

// A tensor's first element is `offset` bytes into `memory`.
struct NativeMemory {
  void* memory;
  std::uint64_t offset;

  // Where `memory` is an address.
  template <typename T>
  T* pointer() const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory) + offset);
  }
};

// What a kernel given to Stream::submit works with. It queues its work on `queue()`; where that is
// null, the stream is idle and the kernel does the work itself.
class TENON_API NativeHandles {
 public:
  std::string_view api() const;
  void* context() const;
  void* device() const;
  void* queue() const;
  // By position in `reads` and `writes`.
  NativeMemory read(std::size_t index) const;
  NativeMemory write(std::size_t index) const;

 private:
  friend struct detail::Access;
  NativeHandles() = default;
  const detail::NativeState* state_ = nullptr;
};

// Adopted objects stay the caller's, and must outlive Tenon's use of them.

// A device of the named plugin, on the caller's context.
TENON_API Device adopt_device(std::string_view plugin, void* context, void* native_device);

// A stream on the caller's in-order queue. Work queued there directly is ordered with this stream's
// commands; to order it with other streams too, queue it inside Stream::submit.
TENON_API Stream adopt_stream(const Device& device, void* queue,
                              Ordering ordering = Ordering::automatic);

// A contiguous tensor over the caller's memory, whose contents are ready at this point of `stream`.
// `on_release` is called like a completion callback, once the tensor is dropped and no command
// uses the memory. After a device's failure, that is when the device closes. A device's
// adoptions may overlap, as views may. Device memory that Tenon has allocated is refused.
TENON_API Tensor adopt_tensor(const Stream& stream, void* memory, const Shape& shape, DType dtype,
                              std::function<void()> on_release = {});

}  // namespace tenon
