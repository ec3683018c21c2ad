// `tenon devices` and `tenon ops`.
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "commands.hpp"
#include "tenon/device.hpp"
#include "tenon/error.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/runtime.hpp"

namespace tenon::cli {
namespace {

using Json = nlohmann::ordered_json;

void print_json(const Json& json) {
  std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

Json describe(const Device& device) {
  Json traits = Json::array();
  for (const auto& [trait, name] : {std::pair{Trait::host_addressable, "host_addressable"},
                                    {Trait::compiles_per_shape, "compiles_per_shape"},
                                    {Trait::slow_offset_views, "slow_offset_views"},
                                    {Trait::divisible_buffers, "divisible_buffers"},
                                    {Trait::specialises, "specialises"},
                                    {Trait::batches, "batches"}}) {
    if (device.has(trait)) traits.push_back(name);
  }
  Json services;
  for (const std::string name : {"kernels", "gc", "graph", "profiler", "storage", "interop"}) {
    services[name] = device.provides(name) ? "plugin" : name == "interop" ? "none" : "core";
  }
  const DeviceKind kind = device.kind();
  return {{"name", device.name()},
          {"description", device.description()},
          {"kind", kind == DeviceKind::cpu           ? "cpu"
                   : kind == DeviceKind::simulator   ? "simulator"
                   : kind == DeviceKind::accelerator ? "accelerator"
                                                     : "unknown"},
          {"generation", device.generation()},
          {"driver_version", device.driver_version()},
          {"sdk_version", device.sdk_version()},
          {"memory_bytes", device.memory_bytes()},
          {"traits", traits},
          {"services", services}};
}

void print_device(const Json& device) {
  const auto text = [&](const char* key) { return device[key].get<std::string>(); };
  std::cout << std::left << std::setw(10) << text("name") << ' ' << text("description") << " ["
            << text("kind") << ", " << std::fixed << std::setprecision(1)
            << device["memory_bytes"].get<double>() / 0x1p30 << " GiB]\n";
  if (!text("sdk_version").empty()) {
    std::cout << std::string(11, ' ') << "driver " << text("driver_version") << ", SDK "
              << text("sdk_version") << '\n';
  }
  for (const auto& [provider, label] :
       {std::pair{"plugin", "from the plugin:"}, {"core", "from the core:  "}}) {
    std::string names;
    for (const auto& service : device["services"].items()) {
      if (service.value() == provider) names += " " + service.key();
    }
    if (!names.empty()) std::cout << std::string(11, ' ') << label << names << '\n';
  }
}

void show_devices(bool as_json) {
  Json devices = Json::array();
  Json skipped = Json::array();
  for (const std::string& name : list_devices()) {
    try {
      devices.push_back(describe(open_device(name)));
    } catch (const Error& error) {
      skipped.push_back({{"path", nullptr}, {"device", name}, {"reason", error.what()}});
    }
  }
  for (const std::string& path : skipped_plugins()) {
    skipped.push_back({{"path", path}, {"device", nullptr}, {"reason", skip_reason(path)}});
  }
  if (as_json) {
    print_json({{"devices", devices}, {"skipped", skipped}});
  } else {
    for (const Json& device : devices) print_device(device);
    for (const Json& file : skipped) {
      std::cout << "skipped    "
                << file[file["path"].is_null() ? "device" : "path"].get<std::string>() << ": "
                << file["reason"].get<std::string>() << '\n';
    }
  }
  if (devices.empty()) open_device("auto");  // throws, with the folders searched
}

constexpr DType shown_dtypes[]{DType::f32, DType::bf16, DType::f16, DType::f64,
                               DType::i64, DType::i32,  DType::u8,  DType::boolean};

Json describe_operator(const Device& device, const std::string& name, int version) {
  constexpr std::array routes{"none", "native", "lowered", "host"};
  const OperatorSupport usual = device.support(name, DType::f32, version);
  Json dtypes;
  for (const DType dtype : shown_dtypes) {
    const OperatorRoute route = device.support(name, dtype, version).route;
    dtypes[std::string(dtype_name(dtype))] = routes.at(static_cast<std::size_t>(route));
  }
  return {{"name", version == 1 ? name : name + "@" + std::to_string(version)},
          {"native", usual.route == OperatorRoute::native},
          {"reason", usual.reason},
          {"dtypes", dtypes}};
}

void print_operators(const Json& operators) {
  constexpr int name_width = 29, route_width = 9;
  std::cout << std::left << std::setw(name_width) << "operator";
  for (const DType dtype : shown_dtypes) std::cout << std::setw(route_width) << dtype_name(dtype);
  std::cout << "why f32 is not native\n";
  for (const Json& each : operators) {
    std::ostringstream line;
    line << std::left << std::setw(name_width - 1) << each["name"].get<std::string>() << ' ';
    for (const Json& route : each["dtypes"])
      line << std::setw(route_width) << (route == "none" ? "-" : route.get<std::string>());
    const std::string text = line.str() + each["reason"].get<std::string>();
    std::cout << text.substr(0, text.find_last_not_of(' ') + 1) << '\n';
  }
}

void show_operators(const std::string& device_name, bool as_json) {
  const Device device = open_device(device_name);
  Json operators = Json::array();
  // A plugin may compile each kernel that it is asked about.
  ProgressLine progress("Asking " + device.name());
  const std::vector<std::string> names = device.operators();
  for (std::size_t done = 0; const std::string& name : names) {
    progress.update(done++, names.size(), name);
    for (int version = 1; version == 1 || hal::find_schema(name, version) != nullptr; ++version) {
      operators.push_back(describe_operator(device, name, version));
    }
  }
  progress.erase();
  if (as_json) return print_json({{"device", device.name()}, {"operators", operators}});
  print_operators(operators);
}

}  // namespace

void add_device_commands(CLI::App& app) {
  CLI::App* const devices =
      app.add_subcommand("devices", "List the devices, and who provides each service");
  devices->footer("Example:\n  tenon devices --json");
  const CLI::Option* const devices_json = devices->add_flag("--json")->description("Print JSON");
  devices->callback([=] { show_devices(devices_json->count() > 0); });

  CLI::App* const ops = app.add_subcommand(
      "ops", "List how each operator runs in each dtype: native, lowered or on the host");
  ops->footer("Example:\n  tenon ops cpu:0");
  const CLI::Option* const device = ops->add_option("DEVICE", "Such as cpu:0")->required();
  const CLI::Option* const ops_json = ops->add_flag("--json")->description("Print JSON");
  ops->callback([=] { show_operators(device->as<std::string>(), ops_json->count() > 0); });
}

}  // namespace tenon::cli
