#include "api.hpp"

#include <dlfcn.h>

#include "tenon/hal/descriptor.hpp"

namespace tenon::vulkan {
namespace {

struct Meaning {
  VkResult result;
  const char* name;
  tenon_status status;
};

#define TENON_MEANING(result, status) \
  Meaning { result, #result, status }
constexpr Meaning meanings[]{
    TENON_MEANING(VK_ERROR_OUT_OF_HOST_MEMORY, TENON_OUT_OF_MEMORY),
    TENON_MEANING(VK_ERROR_OUT_OF_DEVICE_MEMORY, TENON_OUT_OF_MEMORY),
    TENON_MEANING(VK_ERROR_OUT_OF_POOL_MEMORY, TENON_OUT_OF_MEMORY),
    TENON_MEANING(VK_ERROR_MEMORY_MAP_FAILED, TENON_OUT_OF_MEMORY),
    TENON_MEANING(VK_ERROR_TOO_MANY_OBJECTS, TENON_OUT_OF_MEMORY),
    TENON_MEANING(VK_ERROR_DEVICE_LOST, TENON_DEVICE_LOST),
    TENON_MEANING(VK_ERROR_INITIALIZATION_FAILED, TENON_UNSUPPORTED),
    TENON_MEANING(VK_ERROR_INCOMPATIBLE_DRIVER, TENON_UNSUPPORTED),
    TENON_MEANING(VK_ERROR_LAYER_NOT_PRESENT, TENON_UNSUPPORTED),
    TENON_MEANING(VK_ERROR_FEATURE_NOT_PRESENT, TENON_UNSUPPORTED),
    TENON_MEANING(VK_ERROR_UNKNOWN, TENON_UNSUPPORTED),
};
#undef TENON_MEANING

Instance create_instance() {
  hal::reserve_standard_descriptors();  // drivers keep files open
  void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  if (loader == nullptr) {
    hal::decline(std::string("the Vulkan loader was not found: ") + dlerror());
  }
  const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "Tenon",
                                      .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  Instance made;
  const VkResult result = reinterpret_cast<PFN_vkCreateInstance>(
      find(VK_NULL_HANDLE, "vkCreateInstance"))(&info, nullptr, &made.handle);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) {
    throw hal::Failure(TENON_UNSUPPORTED,
                       "no Vulkan driver was found: install the one for your GPU", result);
  }
  check(result, "vkCreateInstance");
#define TENON_FIND(name) made.name = reinterpret_cast<PFN_vk##name>(find(made.handle, "vk" #name));
  TENON_VULKAN_INSTANCE_FUNCTIONS(TENON_FIND)
#undef TENON_FIND
  return made;
}

}  // namespace

const Instance& instance() {
  // Never destroyed, since other threads may use devices while the process exits.
  static const Instance made = create_instance();
  return made;
}

Functions::Functions(VkDevice device) {
#define TENON_FIND(name) \
  name = reinterpret_cast<PFN_vk##name>(instance().GetDeviceProcAddr(device, "vk" #name));
  TENON_VULKAN_DEVICE_FUNCTIONS(TENON_FIND)
#undef TENON_FIND
}

void fail(VkResult result, const char* call) {
  const auto* found = std::ranges::find(meanings, result, &Meaning::result);
  const bool known = found != std::end(meanings);
  throw hal::Failure(
      known ? found->status : TENON_INVALID_ARGUMENT,
      std::string(call) + " failed" + (known ? " with " + std::string(found->name) : ""), result);
}

}  // namespace tenon::vulkan
