#include "adapter.hpp"

#include <array>

namespace tenon::vulkan {
namespace {

// Streams share them in turn.
constexpr std::uint32_t most_compute_queues = 4;

bool has(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions,
                             [&](const auto& each) { return name == each.extensionName; });
}

// The features that the plugin can use, chained as Vulkan reads and writes them.
struct Features {
  explicit Features(bool with_size_control) {
    if (with_size_control) v12.pNext = &size_control;
  }
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT size_control{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceVulkan12Features v12{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &v12};
  VkPhysicalDeviceFeatures2 v10{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                .pNext = &v11};
};

VkPhysicalDeviceProperties properties_of(VkPhysicalDevice device, void* more = nullptr) {
  VkPhysicalDeviceProperties2 all{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                  .pNext = more};
  instance().GetPhysicalDeviceProperties2(device, &all);
  return all.properties;
}

VkPhysicalDeviceMemoryProperties memory_of(VkPhysicalDevice device, void* more = nullptr) {
  VkPhysicalDeviceMemoryProperties2 all{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = more};
  instance().GetPhysicalDeviceMemoryProperties2(device, &all);
  return all.memoryProperties;
}

std::string from_first_digit(const std::string& text) {
  return text.substr(std::min(text.find_first_of("0123456789"), text.size()));
}

int rank_of(const Adapter& adapter) {
  constexpr std::array order{VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                             VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                             VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER};
  return static_cast<int>(std::ranges::find(order, adapter.properties.deviceType) - order.begin());
}

std::vector<Adapter> find_adapters() {
  const Instance& vk = instance();
  std::vector<Adapter> usable;
  for (VkPhysicalDevice device : list_of<VkPhysicalDevice>([&](auto count, auto items) {
         check(vk.EnumeratePhysicalDevices(vk.handle, count, items), "vkEnumeratePhysicalDevices");
       })) {
    if (properties_of(device).apiVersion < VK_API_VERSION_1_2) continue;
    const Adapter adapter(device);
    if (adapter.compute_queues != 0 && adapter.has_addresses) usable.push_back(adapter);
  }
  if (usable.empty())
    hal::decline("no device has Vulkan 1.2 with buffer addresses and 64-bit integers");
  std::ranges::stable_sort(usable, {}, rank_of);
  return usable;
}

}  // namespace

Adapter::Adapter(VkPhysicalDevice device) : handle(device), memory(memory_of(device)) {
  const auto extensions = list_of<VkExtensionProperties>([&](auto count, auto items) {
    check(instance().EnumerateDeviceExtensionProperties(device, nullptr, count, items),
          "vkEnumerateDeviceExtensionProperties");
  });
  VkPhysicalDeviceMaintenance4PropertiesKHR buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR,
      .maxBufferSize = UINT64_MAX};
  VkPhysicalDeviceVulkan12Properties v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
      .pNext = has(extensions, VK_KHR_MAINTENANCE_4_EXTENSION_NAME) ? &buffers : nullptr};
  VkPhysicalDeviceVulkan11Properties v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &v12};
  properties = properties_of(device, &v11);

  if ((v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
      (v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0) {
    subgroup_size = v11.subgroupSize;
  }
  keeps_special_f32 = v12.shaderSignedZeroInfNanPreserveFloat32 != 0;
  keeps_special_f64 = v12.shaderSignedZeroInfNanPreserveFloat64 != 0;
  abilities.scratch_bytes = static_cast<int>(properties.limits.maxComputeSharedMemorySize);
  // It ends a thread's loops after 65,535 steps. The rest is for loops of a fixed length.
  if (v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) abilities.most_loop_steps = 64000;
  read_features(extensions);
  choose_queues();
  has_budget = has(extensions, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  has_clock = timestamp_bits != 0 && has(extensions, VK_EXT_CALIBRATED_TIMESTAMPS_EXTENSION_NAME);

  heap = memory.memoryTypes[memory_type(~0U, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT).value_or(0)]
             .heapIndex;
  const std::uint64_t bytes = memory.memoryHeaps[heap].size;
  const bool is_software = properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  if (is_software) abilities.loose_group = static_cast<int>(std::max(16U, v11.subgroupSize));
  info = {
      .size = sizeof info,
      .kind = is_software ? TENON_DEVICE_CPU : TENON_DEVICE_ACCELERATOR,
      .traits = TENON_TRAIT_DIVISIBLE_BUFFERS | TENON_TRAIT_SPECIALISES | TENON_TRAIT_BATCHES,
      .memory_bytes = bytes,
      .max_allocation_bytes = std::min({bytes, v11.maxMemoryAllocationSize, buffers.maxBufferSize}),
      .alignment = 256,  // the most that a device may ask of a descriptor's offset
      .max_inline_bytes = most_inline_bytes};
  hal::set_text(info.name, properties.deviceName);
  hal::set_text(info.driver_version, from_first_digit(v12.driverInfo));
  hal::set_text(info.sdk_version, std::to_string(VK_API_VERSION_MAJOR(properties.apiVersion)) +
                                      '.' +
                                      std::to_string(VK_API_VERSION_MINOR(properties.apiVersion)));
}

void Adapter::read_features(const std::vector<VkExtensionProperties>& extensions) {
  Features features(has(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME));
  instance().GetPhysicalDeviceFeatures2(handle, &features.v10);
  has_addresses = features.v12.bufferDeviceAddress != 0 && features.v10.features.shaderInt64 != 0;
  abilities.f64 = features.v10.features.shaderFloat64 != 0;
  abilities.smallest_element = features.v11.storageBuffer16BitAccess == 0  ? 4
                               : features.v12.storageBuffer8BitAccess == 0 ? 2
                                                                           : 1;
  // Otherwise a subgroup may have lanes missing.
  if (features.size_control.computeFullSubgroups == 0) subgroup_size = 0;
}

void Adapter::choose_queues() {
  const auto families = list_of<VkQueueFamilyProperties>([&](auto count, auto items) {
    instance().GetPhysicalDeviceQueueFamilyProperties(handle, count, items);
  });
  for (std::uint32_t i = 0; i < families.size(); ++i) {
    const VkQueueFlags flags = families[i].queueFlags;
    const bool draws = (flags & VK_QUEUE_GRAPHICS_BIT) != 0;
    if ((flags & VK_QUEUE_COMPUTE_BIT) != 0) {
      // Kernels on a queue that does not draw leave the display alone.
      if (compute_queues != 0 && (draws || families[i].timestampValidBits == 0)) continue;
      compute_family = i;
      compute_queues = std::min(families[i].queueCount, most_compute_queues);
      timestamp_bits = families[i].timestampValidBits;
    } else if ((flags & VK_QUEUE_TRANSFER_BIT) != 0 && !draws && !transfer_family) {
      transfer_family = i;
    }
  }
}

VkDevice Adapter::create_device() const {
  Features features(subgroup_size != 0);
  features.size_control.computeFullSubgroups = VK_TRUE;
  features.v12.timelineSemaphore = VK_TRUE;
  features.v12.uniformBufferStandardLayout = VK_TRUE;
  features.v12.bufferDeviceAddress = features.v10.features.shaderInt64 = VK_TRUE;
  features.v10.features.shaderFloat64 = abilities.f64;
  features.v11.storageBuffer16BitAccess = abilities.smallest_element <= 2;
  features.v12.storageBuffer8BitAccess = abilities.smallest_element == 1;

  std::vector<const char*> extensions;
  if (subgroup_size != 0) extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  if (has_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (has_clock) extensions.push_back(VK_EXT_CALIBRATED_TIMESTAMPS_EXTENSION_NAME);

  const std::vector<float> priorities(most_compute_queues, 0.5F);
  const auto queues = [&](std::uint32_t family, std::uint32_t count) {
    return VkDeviceQueueCreateInfo{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = family,
                                   .queueCount = count,
                                   .pQueuePriorities = priorities.data()};
  };
  const std::array families{queues(compute_family, compute_queues),
                            queues(transfer_family.value_or(0), 1)};
  const VkDeviceCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &features.v10,
      .queueCreateInfoCount = transfer_family ? 2U : 1U,
      .pQueueCreateInfos = families.data(),
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  check(instance().CreateDevice(handle, &request, nullptr, &device), "vkCreateDevice");
  return device;
}

std::optional<std::uint32_t> Adapter::memory_type(std::uint32_t allowed,
                                                  VkMemoryPropertyFlags wanted) const {
  for (std::uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
    if ((allowed >> i & 1U) != 0 && (memory.memoryTypes[i].propertyFlags & wanted) == wanted)
      return i;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> Adapter::budget() const {
  if (!has_budget) return std::nullopt;
  VkPhysicalDeviceMemoryBudgetPropertiesEXT now{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  memory_of(handle, &now);
  return now.heapBudget[heap] - std::min(now.heapUsage[heap], now.heapBudget[heap]);
}

const std::vector<Adapter>& all_adapters() {
  static const auto* const adapters = new std::vector(find_adapters());
  return *adapters;
}

}  // namespace tenon::vulkan
