// From a device's name to the one shared device.
#include "runtime/device/open.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <sstream>

#include "driver/registry.hpp"
#include "runtime/device/device_state.hpp"
#include "support/log.hpp"
#include "tenon/native.hpp"
#include "tenon/runtime.hpp"

namespace tenon {
namespace detail {
namespace {

// Under registry_mutex. A lost device stays beside the one that has replaced it, for shutdown.
std::multimap<std::string, std::weak_ptr<DeviceState>>& open_devices() {
  static auto& devices = *new std::multimap<std::string, std::weak_ptr<DeviceState>>;
  return devices;
}

struct DeviceName {
  std::string plugin;
  std::uint32_t index = 0;
  std::map<std::string, std::string> options;  // by key, each as "key=value"

  std::string text() const {
    std::string joined = concat(plugin, ":", index);
    for (const auto& [key, option] : options) joined += "," + option;
    return joined;
  }

  std::vector<const char*> option_list() const {
    std::vector<const char*> list;
    for (const auto& [key, option] : options) list.push_back(option.c_str());
    list.push_back(nullptr);
    return list;
  }
};

DeviceName parse_name(const std::string& text) {
  const auto refuse_name = [&](std::string_view why) {
    refuse("'", text, "' is not a device name: ", why, ". The form is plugin:index[,key=value...]");
  };
  std::istringstream parts(text);
  std::string part;
  std::getline(parts, part, ',');
  const std::size_t colon = part.find(':');
  DeviceName name{.plugin = part.substr(0, colon)};
  if (colon != std::string::npos) {
    const char* const end = part.data() + part.size();
    const auto parsed = std::from_chars(part.data() + colon + 1, end, name.index);
    if (parsed.ec != std::errc{} || parsed.ptr != end) refuse_name("its index is not a number");
  }
  while (std::getline(parts, part, ',')) {
    const std::size_t equals = part.find('=');
    if (equals == 0 || equals == std::string::npos) refuse_name("'" + part + "' is not key=value");
    if (!name.options.emplace(part.substr(0, equals), part).second) {
      refuse_name("an option is given twice");
    }
  }
  return name;
}

tenon_device_info describe_device(const Plugin& plugin, const DeviceName& name) {
  tenon_device_info info{.size = sizeof info};
  const tenon_status status =
      plugin.table.describe_device(name.index, name.option_list().data(), &info);
  if (status != TENON_OK) throw plugin_error(status, "cannot open " + name.text());
  if ((info.traits & TENON_TRAIT_BATCHES) != 0 && plugin.table.flush == nullptr) {
    fail(ErrorCode::plugin_failure, "cannot open ", name.text(),
         ": it has TENON_TRAIT_BATCHES, and its plugin has no flush function");
  }
  info.name[sizeof info.name - 1] = '\0';
  info.driver_version[sizeof info.driver_version - 1] = '\0';
  info.sdk_version[sizeof info.sdk_version - 1] = '\0';
  return info;
}

// The accelerators of the first plugin that has any, or else the CPU.
std::vector<DeviceName> automatic_choices() {
  std::vector<DeviceName> names;
  for (const Plugin* plugin : all_plugins()) {
    try {
      const std::uint32_t count = count_devices(*plugin);
      for (DeviceName name{.plugin = plugin->name}; name.index < count; ++name.index) {
        if (describe_device(*plugin, name).kind == TENON_DEVICE_ACCELERATOR) names.push_back(name);
      }
    } catch (const HostMemoryError&) {
      throw;
    } catch (const Error& error) {
      log(LogLevel::info, error.what());
    }
    if (!names.empty()) return names;
  }
  return {{.plugin = "cpu"}};
}

std::vector<DeviceName> choices_for(std::string_view name) {
  const std::string asked = name.empty() ? setting("TENON_DEVICE") : std::string(name);
  if (asked.empty() || asked == "auto") return automatic_choices();
  DeviceName next = parse_name(asked);
  std::vector<DeviceName> names{next};
  if (asked.substr(0, asked.find(',')) == next.plugin) {
    const std::uint32_t count = count_devices(find_plugin(next.plugin));
    while (++next.index < count) names.push_back(next);
  }
  return names;
}

// For the devices that exit leaves open.
void log_untold_findings() {
  for (const auto& device : devices_in_use()) {
    Lock lock(device->guard);
    const std::string untold = device->driver.closed() ? "" : device->tracking.untold();
    lock.unlock();
    if (!untold.empty()) log(LogLevel::error, untold);
  }
}

Device enlist(const Plugin& plugin, const std::string& name, const tenon_device_info& info,
              tenon_device* opened, const DeviceSettings& settings) {
  static auto& watched = *new std::vector<const Plugin*>;
  if (std::ranges::count(watched, &plugin) == 0) {
    if (watched.empty())
      std::atexit(log_untold_findings);  // it runs after callbacks have been told
    watched.push_back(&plugin);
    watch_for_exit();
  }
  auto device = DeviceState::make(plugin, name, info, opened, settings);
  std::erase_if(open_devices(), [](const auto& entry) { return entry.second.expired(); });
  open_devices().emplace(name, device);
  log(LogLevel::info, concat("opened ", name, " (", info.name, ")"));
  return Access::make<Device>(std::move(device));
}

}  // namespace

std::vector<std::shared_ptr<DeviceState>> devices_in_use() {
  std::vector<std::shared_ptr<DeviceState>> devices;
  {
    const std::scoped_lock lock(registry_mutex());
    for (const auto& [name, weak] : open_devices()) devices.push_back(weak.lock());
  }
  std::erase_if(devices, [](const auto& device) { return !device || device->driver.inherited(); });
  return devices;
}

}  // namespace detail

std::vector<std::string> device_choices(std::string_view name) {
  const std::scoped_lock lock(detail::registry_mutex());
  std::vector<std::string> names;
  for (const detail::DeviceName& each : detail::choices_for(name)) names.push_back(each.text());
  return names;
}

Device open_device(std::string_view name) {
  using namespace detail;
  const DeviceSettings settings = DeviceSettings::current();
  std::shared_ptr<DeviceState> existing;  // if this is its last owner, it closes after the lock
  const std::scoped_lock lock(registry_mutex());
  const DeviceName parsed = choices_for(name).front();
  if (const auto [oldest, end] = open_devices().equal_range(parsed.text()); oldest != end) {
    existing = std::prev(end)->second.lock();
    if (existing && existing->driver.usable()) return Access::make<Device>(existing);
  }
  const Plugin& plugin = find_plugin(parsed.plugin);
  if (const std::uint32_t count = count_devices(plugin); parsed.index >= count) {
    fail(ErrorCode::not_found, "there is no device ", parsed.text(), ": plugin ", plugin.name,
         " has ", count, count == 1 ? " device" : " devices", ", numbered from 0");
  }
  const tenon_device_info info = describe_device(plugin, parsed);
  tenon_device* opened = nullptr;
  const tenon_status status =
      plugin.table.open_device(parsed.index, parsed.option_list().data(), &opened);
  if (status != TENON_OK) throw plugin_error(status, "cannot open " + parsed.text());
  return enlist(plugin, parsed.text(), info, opened, settings);
}

Device adopt_device(std::string_view plugin_name, void* context, void* native_device) {
  using namespace detail;
  const DeviceSettings settings = DeviceSettings::current();
  const std::scoped_lock lock(registry_mutex());
  const Plugin& plugin = find_plugin(plugin_name);
  const void* const table =
      plugin.table.find_table == nullptr
          ? nullptr
          : plugin.table.find_table(nullptr, TENON_INTEROP_TABLE, TENON_INTEROP_VERSION);
  const auto adopt = table == nullptr
                         ? nullptr
                         : read_struct(static_cast<const tenon_interop_table*>(table)).adopt_device;
  if (adopt == nullptr) {
    fail(ErrorCode::unsupported, "plugin ", plugin.name, " cannot adopt a device");
  }
  DeviceName name{.plugin = plugin.name};
  tenon_device* opened = nullptr;
  const tenon_status status = adopt(context, native_device, &name.index, &opened);
  if (status != TENON_OK) throw plugin_error(status, plugin.name + " cannot adopt the device");
  tenon_device_info info{};
  try {
    info = describe_device(plugin, name);
  } catch (...) {
    plugin.table.close_device(opened);
    throw;
  }
  static int adoptions = 0;
  name.options["adopted"] = concat("adopted=", ++adoptions);
  return enlist(plugin, name.text(), info, opened, settings);
}

}  // namespace tenon
