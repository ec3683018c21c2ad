#include "spy.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <string_view>
#include <vector>

Spy spy;

namespace {

constexpr std::uint32_t transfer_family = 1;

bool is(std::string_view disguise) {
  static const char* const chosen = std::getenv("VULKAN_SPY");
  return chosen != nullptr && disguise == chosen;
}

PFN_vkVoidFunction find_real(VkInstance instance, const char* name) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(TENON_VULKAN_LOADER, RTLD_NOW | RTLD_LOCAL), "vkGetInstanceProcAddr"));
  return find(instance, name);
}

VkInstance the_instance;
#define REAL(name)                                                                                \
  [] {                                                                                            \
    static const auto real = reinterpret_cast<PFN_vk##name>(find_real(the_instance, "vk" #name)); \
    return real;                                                                                  \
  }()

// Both families are the real device's one queue.
std::mutex mutex;
std::set<VkCommandPool> transfer_pools;
std::set<VkCommandBuffer> transfer_buffers;

bool is_for_transfers(VkCommandBuffer commands) {
  const std::scoped_lock lock(mutex);
  return transfer_buffers.contains(commands);
}

template <typename Struct>
Struct* find_in(void* chain, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(chain);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

template <typename Item>
void give(const std::vector<Item>& all, std::uint32_t* count, Item* items) {
  *count = static_cast<std::uint32_t>(all.size());
  if (items != nullptr) std::ranges::copy(all, items);
}

void GetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2* all) {
  REAL(GetPhysicalDeviceProperties2)(device, all);
  if (is("card")) all->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (!is("masked")) return;
  all->properties.limits.maxComputeSharedMemorySize = 16384;
  all->properties.limits.maxComputeWorkGroupCount[0] = 5;
  all->properties.limits.minUniformBufferOffsetAlignment = 256;
  if (auto* v11 = find_in<VkPhysicalDeviceVulkan11Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)) {
    v11->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
  }
  if (auto* v12 = find_in<VkPhysicalDeviceVulkan12Properties>(
          all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES)) {
    v12->shaderSignedZeroInfNanPreserveFloat32 = v12->shaderSignedZeroInfNanPreserveFloat64 = 0;
  }
}

void GetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2* all) {
  REAL(GetPhysicalDeviceFeatures2)(device, all);
  auto* v11 = find_in<VkPhysicalDeviceVulkan11Features>(
      all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES);
  auto* v12 = find_in<VkPhysicalDeviceVulkan12Features>(
      all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
  if (is("masked")) all->features.shaderFloat64 = 0;
  if (is("narrow")) v11->storageBuffer16BitAccess = v12->storageBuffer8BitAccess = 0;
  if (is("bare")) v12->bufferDeviceAddress = 0;
}

VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char* layer,
                                            std::uint32_t* count, VkExtensionProperties* items) {
  std::uint32_t found = 1024;
  std::vector<VkExtensionProperties> all(found);
  const VkResult result =
      REAL(EnumerateDeviceExtensionProperties)(device, layer, &found, all.data());
  all.resize(is("masked") ? 0 : found);
  if (is("card")) all.push_back({VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1});
  give(all, count, items);
  return result;
}

void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice device,
                                        VkPhysicalDeviceMemoryProperties2* all) {
  auto* const budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(all->pNext);
  all->pNext = nullptr;
  REAL(GetPhysicalDeviceMemoryProperties2)(device, all);
  if (budget != nullptr) budget->heapBudget[0] = spy.budget;
}

void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice device, std::uint32_t* count,
                                            VkQueueFamilyProperties* items) {
  std::uint32_t found = 0;
  REAL(GetPhysicalDeviceQueueFamilyProperties)(device, &found, nullptr);
  std::vector<VkQueueFamilyProperties> all(found);
  REAL(GetPhysicalDeviceQueueFamilyProperties)(device, &found, all.data());
  all.resize(1);
  all[0].queueCount = 1;
  if (is("card")) all.push_back({.queueFlags = VK_QUEUE_TRANSFER_BIT, .queueCount = 1});
  give(all, count, items);
}

VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo* given,
                      const VkAllocationCallbacks* allocator, VkDevice* device) {
  std::vector<const char*> extensions(
      given->ppEnabledExtensionNames,
      given->ppEnabledExtensionNames + given->enabledExtensionCount);
  std::erase(extensions, std::string_view(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME));
  VkDeviceCreateInfo info = *given;
  info.queueCreateInfoCount = 1;
  info.enabledExtensionCount = static_cast<std::uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  return REAL(CreateDevice)(physical, &info, allocator, device);
}

// The transfer queue's handle is the real one with its lowest bit set.
void GetDeviceQueue(VkDevice device, std::uint32_t family, std::uint32_t index, VkQueue* queue) {
  REAL(GetDeviceQueue)(device, 0, index, queue);
  *queue = reinterpret_cast<VkQueue>(reinterpret_cast<char*>(*queue) + family);
}

VkResult QueueSubmit(VkQueue queue, std::uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  if (const VkResult result = spy.submit_result; result != VK_SUCCESS) return result;
  const bool transfers = (reinterpret_cast<std::uintptr_t>(queue) & transfer_family) != 0;
  if (transfers != is_for_transfers(info->pCommandBuffers[0])) ++spy.breaches;
  std::unique_lock lock(mutex);
  const VkResult result = REAL(QueueSubmit)(
      reinterpret_cast<VkQueue>(reinterpret_cast<char*>(queue) - (transfers ? 1 : 0)), count, info,
      fence);
  lock.unlock();
  if (transfers) ++spy.transfer_submissions;
  ++spy.submissions;
  spy.submissions.notify_all();
  return result;
}

VkResult CreateBuffer(VkDevice device, const VkBufferCreateInfo* given,
                      const VkAllocationCallbacks* allocator, VkBuffer* buffer) {
  VkBufferCreateInfo info = *given;
  if (is("card") && info.sharingMode != VK_SHARING_MODE_CONCURRENT) ++spy.breaches;
  info.sharingMode = VK_SHARING_MODE_EXCLUSIVE;
  return REAL(CreateBuffer)(device, &info, allocator, buffer);
}

VkResult CreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo* given,
                           const VkAllocationCallbacks* allocator, VkCommandPool* pool) {
  VkCommandPoolCreateInfo info = *given;
  info.queueFamilyIndex = 0;
  const VkResult result = REAL(CreateCommandPool)(device, &info, allocator, pool);
  const std::scoped_lock lock(mutex);
  transfer_pools.erase(*pool);
  if (given->queueFamilyIndex == transfer_family) transfer_pools.insert(*pool);
  return result;
}

VkResult AllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo* info,
                                VkCommandBuffer* commands) {
  const VkResult result = REAL(AllocateCommandBuffers)(device, info, commands);
  const std::scoped_lock lock(mutex);
  transfer_buffers.erase(*commands);
  if (transfer_pools.contains(info->commandPool)) transfer_buffers.insert(*commands);
  return result;
}

VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks* allocator, VkDeviceMemory* memory) {
  if (const VkResult result = spy.allocate_result; result != VK_SUCCESS) return result;
  return REAL(AllocateMemory)(device, info, allocator, memory);
}

VkResult EndCommandBuffer(VkCommandBuffer commands) {
  if (const VkResult result = spy.end_result; result != VK_SUCCESS) return result;
  return REAL(EndCommandBuffer)(commands);
}

void CmdDispatch(VkCommandBuffer commands, std::uint32_t x, std::uint32_t y, std::uint32_t z) {
  if (is_for_transfers(commands)) ++spy.breaches;
  if (is("masked") && x > 5) std::abort();
  ++spy.dispatches;
  REAL(CmdDispatch)(commands, x, y, z);
}

void CmdExecuteCommands(VkCommandBuffer commands, std::uint32_t count,
                        const VkCommandBuffer* graphs) {
  ++spy.graph_runs;
  REAL(CmdExecuteCommands)(commands, count, graphs);
}

void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from,
                        VkPipelineStageFlags to, VkDependencyFlags flags, std::uint32_t count,
                        const VkMemoryBarrier* memory, std::uint32_t, const VkBufferMemoryBarrier*,
                        std::uint32_t, const VkImageMemoryBarrier*) {
  if (((from | to) & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) != 0 && is_for_transfers(commands)) {
    ++spy.breaches;
  }
  ++spy.barriers;
  if (is("no_barriers")) return;
  REAL(CmdPipelineBarrier)(commands, from, to, flags, count, memory, 0, nullptr, 0, nullptr);
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name);

PFN_vkVoidFunction find_own(std::string_view name) {
#define OWN(function) \
  std::pair { "vk" #function, reinterpret_cast<PFN_vkVoidFunction>(PFN_vk##function{function}) }
  for (const auto& [own_name, function] :
       {OWN(GetPhysicalDeviceProperties2), OWN(GetPhysicalDeviceFeatures2),
        OWN(EnumerateDeviceExtensionProperties), OWN(GetPhysicalDeviceMemoryProperties2),
        OWN(GetPhysicalDeviceQueueFamilyProperties), OWN(CreateDevice), OWN(GetDeviceQueue),
        OWN(QueueSubmit), OWN(CreateBuffer), OWN(CreateCommandPool), OWN(AllocateCommandBuffers),
        OWN(AllocateMemory), OWN(EndCommandBuffer), OWN(CmdDispatch), OWN(CmdExecuteCommands),
        OWN(CmdPipelineBarrier), OWN(GetDeviceProcAddr)}) {
    if (name == own_name) return function;
  }
  return nullptr;
}

PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char* name) {
  const PFN_vkVoidFunction own = find_own(name);
  return own != nullptr ? own : spy_device_function(device, name);
}

}  // namespace

PFN_vkVoidFunction spy_device_function(VkDevice device, const char* name) {
  return REAL(GetDeviceProcAddr)(device, name);
}

extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {
  the_instance = instance;
  const PFN_vkVoidFunction own = find_own(name);
  return own != nullptr ? own : find_real(instance, name);
}
