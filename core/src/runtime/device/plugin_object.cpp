#include "runtime/device/plugin_object.hpp"

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

PluginObject::PluginObject(DeviceState& device, std::function<void()> release) : device_(device) {
  const Lock lock(device.guard);
  release_ = device.plugin_objects.insert(device.plugin_objects.end(), std::move(release));
}

PluginObject::~PluginObject() {
  if (device_.driver.abandoned()) return;
  const Lock lock(device_.guard);
  if (*release_) device_.timeline.release_after(std::move(stamps), std::move(*release_));
  device_.plugin_objects.erase(release_);
}

}  // namespace tenon::detail
