// Buffers, each with an allocation of its own, since the host caches and divides them.
#pragma once

#include "context.hpp"

namespace tenon::vulkan {

enum class Purpose : std::uint8_t {
  device,
  pinned,
  arguments,  // the host writes it, and kernels read it
};

// Counts what a device has allocated, since drivers overcommit. Any thread may use it.
class Heap {
 public:
  explicit Heap(Context& context) : context_(context) {}

  std::unique_ptr<tenon_buffer> allocate(Purpose purpose, std::uint64_t bytes);
  std::unique_ptr<tenon_buffer> adopt(VkBuffer buffer, std::uint64_t bytes);
  // Of device memory.
  std::uint64_t free_bytes() const;

 private:
  friend struct ::tenon_buffer;

  void bind_memory(tenon_buffer& buffer, Purpose purpose);
  std::uint64_t address_of(VkBuffer buffer) const;

  Context& context_;
  std::atomic<std::uint64_t> device_bytes_ = 0;
  std::atomic<std::uint32_t> allocations_ = 0;
};

}  // namespace tenon::vulkan

struct tenon_buffer {
  tenon_buffer() = default;
  tenon_buffer(const tenon_buffer&) = delete;
  tenon_buffer& operator=(const tenon_buffer&) = delete;
  ~tenon_buffer();

  VkBuffer handle = VK_NULL_HANDLE;
  std::uint64_t address = 0;     // for kernels
  std::byte* mapping = nullptr;  // for the host
  // An adopted buffer has none of the rest.
  tenon::vulkan::Heap* heap = nullptr;
  std::uint64_t device_bytes = 0;
  tenon::vulkan::Owned<VkDeviceMemory> memory;
  tenon::vulkan::Owned<VkBuffer> owned;
};
