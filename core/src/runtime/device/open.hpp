#pragma once

#include <memory>
#include <vector>

namespace tenon::detail {

class DeviceState;

// The devices that this process has opened and still holds.
std::vector<std::shared_ptr<DeviceState>> devices_in_use();

}  // namespace tenon::detail
