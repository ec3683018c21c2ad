// The TENON_* settings: what `configure` set, else the environment.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::detail {

// Empty for the default. Throws if the value is not one that the setting takes.
std::string setting(std::string_view name);

// What a device reads when it is opened.
struct DeviceSettings {
  static DeviceSettings current();

  bool plugin_gc = false;
  bool check = false;
  bool compare = false;
  bool forbid_fallback = false;
  bool forbid_recompile = false;
  std::uint64_t memory_limit = 0;
  std::vector<std::string_view> on_host;  // names of operators
};

}  // namespace tenon::detail
