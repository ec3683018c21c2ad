#pragma once

#include <functional>
#include <list>

#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

class DeviceState;

// Something that the plugin has made, such as a kernel or a graph. It is given back once this is
// gone and the commands that used it have finished, or else when the device closes.
// It is made and destroyed without the device's lock, and does not keep the device open.
class PluginObject {
 public:
  PluginObject(DeviceState& device, std::function<void()> release);
  PluginObject(const PluginObject&) = delete;
  PluginObject& operator=(const PluginObject&) = delete;
  ~PluginObject();

  Stamps stamps;  // under the device's lock

 private:
  DeviceState& device_;
  std::list<std::function<void()>>::iterator release_;
};

}  // namespace tenon::detail
