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
  vk.DestroyDevice(device, nullptr);
}

void Context::lose(const hal::Failure& cause) {
  lost_ = true;
  throw hal::Failure(TENON_DEVICE_LOST, std::string("queued commands cannot run: ") + cause.what(),
                     cause.vendor_code());
}

}  // namespace tenon::vulkan
