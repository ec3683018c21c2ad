// The plugins of this process. Call these under registry_mutex().
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "driver/plugin.hpp"

namespace tenon::detail {

// In the order in which they were found. They live as long as the process.
std::vector<const Plugin*> all_plugins();

// Throws an error that says what there is instead, and what was skipped.
const Plugin& find_plugin(std::string_view name);

// Throws the plugin's own reason if it has no driver.
std::uint32_t count_devices(const Plugin& plugin);

}  // namespace tenon::detail
