#include "support/settings.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <vector>

#include "support/fail.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/hal/size.hpp"
#include "tenon/runtime.hpp"

namespace tenon {
namespace detail {
namespace {

struct Known {
  std::string_view name;
  std::vector<std::string_view> choices;  // empty: not a choice
};

const std::vector<Known>& known_settings() {
  static const auto& known = *new std::vector<Known>{
      {"TENON_CHECK", {"0", "1"}},
      {"TENON_COMPARE", {"0", "1"}},
      {"TENON_DEVICE", {}},
      {"TENON_FALLBACK", {"allow", "error"}},
      {"TENON_GC", {"core", "plugin"}},
      {"TENON_LOG", {"debug", "info", "warning", "error", "off"}},
      {"TENON_MEMORY_LIMIT", {}},
      {"TENON_ON_HOST", {}},
      {"TENON_PLUGIN_PATH", {}},
      {"TENON_RECOMPILE", {"allow", "error"}},
  };
  return known;
}

std::map<std::string, std::string, std::less<>>& overrides() {
  static auto& values = *new std::map<std::string, std::string, std::less<>>;
  return values;
}

std::uint64_t parse_limit(std::string_view text) {
  if (text.empty()) return 0;
  const auto bytes = hal::parse_size(text);
  if (!bytes) refuse("TENON_MEMORY_LIMIT is '", text, "'; give a size such as 512MiB or 2GB");
  return *bytes;
}

std::vector<std::string_view> parse_operators(std::string_view text) {
  std::vector<std::string_view> names;
  for (const auto part : std::views::split(text, ',')) {
    const std::string_view name(part.begin(), part.end());
    const hal::Schema* const schema = hal::find_schema(name);
    if (schema == nullptr) {
      refuse("TENON_ON_HOST names '", name,
             "', which is no standard operator; give names from `tenon ops`, with commas between");
    }
    names.push_back(schema->name);
  }
  return names;
}

void check(std::string_view name, std::string_view value) {
  const auto& all = known_settings();
  const auto known = std::ranges::find(all, name, &Known::name);
  if (known == all.end()) {
    std::vector<std::string_view> names;
    for (const Known& each : all) names.push_back(each.name);
    refuse("there is no setting '", name, "'; there are ", listed(names));
  }
  if (name == "TENON_MEMORY_LIMIT") parse_limit(value);
  if (name == "TENON_ON_HOST") parse_operators(value);
  if (!value.empty() && !known->choices.empty() && std::ranges::count(known->choices, value) == 0) {
    refuse(name, " is '", value, "'; its values are ", listed(known->choices));
  }
}

}  // namespace

std::string setting(std::string_view name) {
  const std::scoped_lock lock(leaf_mutex());
  if (const auto found = overrides().find(name); found != overrides().end()) return found->second;
  const char* const value = std::getenv(std::string(name).c_str());
  if (value == nullptr) return {};
  check(name, value);
  return value;
}

DeviceSettings DeviceSettings::current() {
  return {.plugin_gc = setting("TENON_GC") == "plugin",
          .check = setting("TENON_CHECK") == "1",
          .compare = setting("TENON_COMPARE") == "1",
          .forbid_fallback = setting("TENON_FALLBACK") == "error",
          .forbid_recompile = setting("TENON_RECOMPILE") == "error",
          .memory_limit = parse_limit(setting("TENON_MEMORY_LIMIT")),
          .on_host = parse_operators(setting("TENON_ON_HOST"))};
}

}  // namespace detail

void configure(std::string_view name, std::string_view value) {
  {
    const std::scoped_lock lock(detail::leaf_mutex());
    detail::check(name, value);
    detail::overrides()[std::string(name)] = value;
  }
  if (name == "TENON_LOG") detail::read_log_level();
}

}  // namespace tenon
