#include "runtime/hooks.hpp"

#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "runtime/devices.hpp"
#include "runtime/generator.hpp"
#include "runtime/memory.hpp"
#include "runtime/pinned.hpp"

namespace torch_tenon {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return is_open(index); }

  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  void setCurrentDevice(c10::DeviceIndex index) const override {
    set_current_device(checked_index(index));
  }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    const c10::DeviceIndex before = current_device();
    setCurrentDevice(index);
    return before;
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  c10::Device getDeviceFromPtr(void* address) const override {
    const tenon::Device owner = place_of(address).memory.device();
    c10::DeviceIndex index = 0;
    while (!is_open(checked_index(index)) || device(index) != owner) ++index;
    return {device_type, index};
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(index);
  }

  bool isPinnedPtr(const void* address) const override {
    return static_cast<bool>(pinned_bytes(address, 1));
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

}  // namespace

void register_runtime() {
  c10::SetAllocator(device_type, &allocator());
  at::setHostAllocator(device_type, &pinned_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
}

}  // namespace torch_tenon
