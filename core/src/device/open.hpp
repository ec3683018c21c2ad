#pragma once

#include <string>
#include <string_view>

namespace tenon::detail {

// The full name of the device that `open_device(name)` would open. Opens none.
std::string resolve_device_name(std::string_view name);

}  // namespace tenon::detail
