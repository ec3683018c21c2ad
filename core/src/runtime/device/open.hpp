#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::detail {

class DeviceState;

// The full name of the device that `open_local_device` gives a rank. Opens none.
std::string local_device_name(std::string_view name, int local_rank);

// The devices that this process has opened and still holds.
std::vector<std::shared_ptr<DeviceState>> devices_in_use();

}  // namespace tenon::detail
