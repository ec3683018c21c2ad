#include "context.hpp"

namespace tenon::vulkan {

Context::Context(const Adapter& chosen)
    : adapter(chosen), device(chosen.create_device()), vk(device) {
  const auto add = [&](std::uint32_t family, std::uint32_t index) {
    Queue& queue = queues_.emplace_back();
    queue.family = family;
    vk.GetDeviceQueue(device, family, index, &queue.handle);
  };
  for (std::uint32_t i = 0; i < adapter.compute_queues; ++i) add(adapter.compute_family, i);
  if (adapter.transfer_family) add(*adapter.transfer_family, 0);
}

Context::~Context() {
  vk.DeviceWaitIdle(device);
  spare_semaphores_.clear();
  vk.DestroyDevice(device, nullptr);
}

std::list<Semaphore> Context::take_semaphore() {
  std::list<Semaphore> taken;
  if (const std::scoped_lock lock(semaphores_mutex_); !spare_semaphores_.empty()) {
    taken.splice(taken.end(), spare_semaphores_, spare_semaphores_.begin());
    return taken;
  }
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  taken.push_back({make(vk.CreateSemaphore, vk.DestroySemaphore,
                        {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type},
                        "vkCreateSemaphore")});
  return taken;
}

void Context::give_back(std::list<Semaphore>& semaphore) noexcept {
  const std::scoped_lock lock(semaphores_mutex_);
  spare_semaphores_.splice(spare_semaphores_.end(), semaphore);
}

void Context::lose(const hal::Failure& cause) {
  lost_ = true;
  throw hal::Failure(TENON_DEVICE_LOST, std::string("queued commands cannot run: ") + cause.what(),
                     cause.vendor_code());
}

}  // namespace tenon::vulkan
