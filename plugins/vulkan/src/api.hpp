// Vulkan's functions, from a loader that is opened at run time, and its errors as exceptions.
#pragma once

#include <vulkan/vulkan_core.h>

#include <vector>

#include "tenon/hal/prepare.hpp"

// clang-format off
#define TENON_VULKAN_INSTANCE_FUNCTIONS(X) \
  X(CreateDevice) X(EnumerateDeviceExtensionProperties) X(EnumeratePhysicalDevices) \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties2) \
  X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceQueueFamilyProperties)

#define TENON_VULKAN_DEVICE_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateDescriptorSets) X(AllocateMemory) X(BeginCommandBuffer) \
  X(BindBufferMemory) X(CmdBindDescriptorSets) X(CmdBindPipeline) X(CmdCopyBuffer) X(CmdUpdateBuffer) \
  X(CmdCopyQueryPoolResults) X(CmdDispatch) X(CmdExecuteCommands) X(CmdPipelineBarrier) \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) \
  X(CreateComputePipelines) X(CreateDescriptorPool) X(CreateDescriptorSetLayout) \
  X(CreatePipelineLayout) X(CreateQueryPool) X(CreateSemaphore) X(CreateShaderModule) \
  X(DestroyBuffer) X(DestroyCommandPool) X(DestroyDescriptorPool) X(DestroyDescriptorSetLayout) \
  X(DestroyDevice) X(DestroyPipeline) X(DestroyPipelineLayout) X(DestroyQueryPool) \
  X(DestroySemaphore) X(DestroyShaderModule) X(DeviceWaitIdle) X(EndCommandBuffer) X(FreeMemory) \
  X(GetBufferDeviceAddress) X(GetBufferMemoryRequirements) X(GetCalibratedTimestampsEXT) \
  X(GetDeviceQueue) X(GetSemaphoreCounterValue) X(MapMemory) X(QueueSubmit) X(ResetCommandPool) \
  X(UpdateDescriptorSets) X(WaitSemaphores)
// clang-format on

namespace tenon::vulkan {

#define TENON_VULKAN_MEMBER(name) PFN_vk##name name = nullptr;
struct Instance {
  VkInstance handle = VK_NULL_HANDLE;
  TENON_VULKAN_INSTANCE_FUNCTIONS(TENON_VULKAN_MEMBER)
};

struct Functions {
  explicit Functions(VkDevice device);
  TENON_VULKAN_DEVICE_FUNCTIONS(TENON_VULKAN_MEMBER)
};
#undef TENON_VULKAN_MEMBER

// The process's one instance. Without a loader or a driver, this throws TENON_UNSUPPORTED.
const Instance& instance();

// Throws the hal::Failure that the driver's result means.
[[noreturn]] void fail(VkResult result, const char* call);

inline void check(VkResult result, const char* call) {
  if (result < VK_SUCCESS) fail(result, call);
}

// What a function gives that is called once for the count, and once for the items.
template <typename Item, typename Call>
std::vector<Item> list_of(const Call& call) {
  std::uint32_t count = 0;
  call(&count, nullptr);
  std::vector<Item> items(count);
  call(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace tenon::vulkan
