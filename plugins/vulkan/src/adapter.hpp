// What a physical device has, and which of that the plugin uses.
#pragma once

#include <optional>

#include "api.hpp"
#include "gpu_kernels/compiler.hpp"

namespace tenon::vulkan {

// The most bytes of a copy that carries them.
inline constexpr std::uint64_t most_inline_bytes = 4096;

struct Adapter {
  explicit Adapter(VkPhysicalDevice device);

  // Makes a VkDevice with the features and the queues below.
  VkDevice create_device() const;
  // The first of those that `allowed` has bits for, with all the `wanted` properties.
  std::optional<std::uint32_t> memory_type(std::uint32_t allowed,
                                           VkMemoryPropertyFlags wanted) const;
  // What the driver says that this process could still allocate, if it keeps a budget.
  std::optional<std::uint64_t> budget() const;

  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  VkPhysicalDeviceMemoryProperties memory;
  tenon_device_info info;
  std::uint32_t heap = 0;  // of device memory

  std::uint32_t compute_family = 0;
  std::uint32_t compute_queues = 0;
  std::optional<std::uint32_t> transfer_family;  // whose queue only copies, beside the kernels
  std::uint32_t timestamp_bits = 0;

  bool has_addresses = false;  // and 64-bit integers; without them, no kernel can run
  gpu::Abilities abilities;
  std::uint32_t subgroup_size = 0;  // 0 if shuffles cannot be used
  bool keeps_special_f32 = false;   // signed zeros, infinities and NaN, when it is asked to
  bool keeps_special_f64 = false;
  bool has_budget = false;
  bool has_clock = false;  // the host can read the timestamps' clock

 private:
  void read_features(const std::vector<VkExtensionProperties>& extensions);
  void choose_queues();
};

// The devices that have Vulkan 1.2 and a queue for kernels, with discrete GPUs first and software
// last. With none, this throws TENON_UNSUPPORTED.
const std::vector<Adapter>& all_adapters();

}  // namespace tenon::vulkan
