#include "memory.hpp"

#include <array>

tenon_buffer::~tenon_buffer() {
  if (heap == nullptr) return;
  heap->device_bytes_ -= device_bytes;
  --heap->allocations_;
}

namespace tenon::vulkan {
namespace {

[[noreturn]] void out_of_memory(const std::string& text) {
  throw hal::Failure(TENON_OUT_OF_MEMORY, text);
}

// The properties to try, the best first.
std::array<VkMemoryPropertyFlags, 2> choices_for(Purpose purpose) {
  constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags mapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  if (purpose == Purpose::device) return {local, local};
  return {mapped | (purpose == Purpose::pinned ? +VK_MEMORY_PROPERTY_HOST_CACHED_BIT : local),
          mapped};
}

}  // namespace

std::unique_ptr<tenon_buffer> Heap::allocate(Purpose purpose, std::uint64_t bytes) {
  const Adapter& adapter = context_.adapter;
  if (bytes > adapter.info.max_allocation_bytes) {
    out_of_memory(std::to_string(bytes) + " bytes is more than the largest buffer, " +
                  std::to_string(adapter.info.max_allocation_bytes));
  }
  auto buffer = std::make_unique<tenon_buffer>();
  buffer->heap = this;
  if (const std::uint32_t most = adapter.properties.limits.maxMemoryAllocationCount;
      allocations_++ >= most) {
    out_of_memory("all " + std::to_string(most) + " of the driver's allocations are in use");
  }
  if (purpose == Purpose::device) {
    // Past its budget, a driver moves memory to the host without a word.
    const std::uint64_t budget = adapter.budget().value_or(UINT64_MAX);
    buffer->device_bytes = bytes;
    if (device_bytes_.fetch_add(bytes) + bytes > adapter.info.memory_bytes || bytes > budget) {
      buffer.reset();
      out_of_memory("only " + std::to_string(free_bytes()) + " bytes of the device are free");
    }
  }

  const bool has_address = purpose == Purpose::device;
  VkBufferUsageFlags usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (purpose == Purpose::device) usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  if (purpose == Purpose::arguments) usage |= VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
  if (has_address) usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  const std::array families{adapter.compute_family, adapter.transfer_family.value_or(0)};
  const Functions& vk = context_.vk;
  buffer->owned = context_.make(vk.CreateBuffer, vk.DestroyBuffer,
                                {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                 .size = bytes,
                                 .usage = usage,
                                 .sharingMode = adapter.transfer_family ? VK_SHARING_MODE_CONCURRENT
                                                                        : VK_SHARING_MODE_EXCLUSIVE,
                                 .queueFamilyIndexCount = adapter.transfer_family ? 2U : 0U,
                                 .pQueueFamilyIndices = families.data()},
                                "vkCreateBuffer");
  buffer->handle = buffer->owned.get();
  bind_memory(*buffer, purpose);
  if (purpose == Purpose::device) {
    buffer->address = address_of(buffer->handle);
  } else {
    void* mapping = nullptr;
    context_.check(
        vk.MapMemory(context_.device, buffer->memory.get(), 0, VK_WHOLE_SIZE, 0, &mapping),
        "vkMapMemory");
    buffer->mapping = static_cast<std::byte*>(mapping);
  }
  return buffer;
}

void Heap::bind_memory(tenon_buffer& buffer, Purpose purpose) {
  const Functions& vk = context_.vk;
  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(context_.device, buffer.handle, &needs);
  const VkMemoryAllocateFlagsInfo with_address{
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
      .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo request{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                               .pNext = purpose == Purpose::device ? &with_address : nullptr,
                               .allocationSize = needs.size,
                               .memoryTypeIndex = UINT32_MAX};
  VkDeviceMemory memory = VK_NULL_HANDLE;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (const VkMemoryPropertyFlags wanted : choices_for(purpose)) {
    const auto type = context_.adapter.memory_type(needs.memoryTypeBits, wanted);
    if (result == VK_SUCCESS || !type || *type == request.memoryTypeIndex) continue;
    request.memoryTypeIndex = *type;
    result = vk.AllocateMemory(context_.device, &request, nullptr, &memory);
  }
  context_.check(result, "vkAllocateMemory");
  buffer.memory = {memory, {context_.device, vk.FreeMemory}};
  context_.check(vk.BindBufferMemory(context_.device, buffer.handle, memory, 0),
                 "vkBindBufferMemory");
}

std::uint64_t Heap::address_of(VkBuffer buffer) const {
  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = buffer};
  return context_.vk.GetBufferDeviceAddress(context_.device, &info);
}

std::unique_ptr<tenon_buffer> Heap::adopt(VkBuffer buffer, std::uint64_t bytes) {
  if (buffer == VK_NULL_HANDLE) throw hal::Failure(TENON_INVALID_ARGUMENT, "the VkBuffer is null");
  VkMemoryRequirements needs;
  context_.vk.GetBufferMemoryRequirements(context_.device, buffer, &needs);
  if (bytes > needs.size) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "the buffer has at most " +
                                                   std::to_string(needs.size) + " bytes, and " +
                                                   std::to_string(bytes) + " are needed");
  }
  auto adopted = std::make_unique<tenon_buffer>();
  adopted->handle = buffer;
  adopted->address = address_of(buffer);
  return adopted;
}

std::uint64_t Heap::free_bytes() const {
  const std::uint64_t all = context_.adapter.info.memory_bytes;
  return std::min(all - std::min(all, device_bytes_.load()),
                  context_.adapter.budget().value_or(all));
}

}  // namespace tenon::vulkan
