// The device's options.
#include <ranges>

#include "device.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/hal/size.hpp"

namespace npusim {
namespace {

[[noreturn]] void refuse_option(std::string_view key, const std::string& wanted,
                                std::string_view given) {
  throw hal::Failure(TENON_INVALID_ARGUMENT, "option '" + std::string(key) + "' needs " + wanted +
                                                 ", not '" + std::string(given) + "'");
}

template <typename Number>
Number between(const hal::Options& options, std::string_view key, Number otherwise,
               std::int64_t least, std::int64_t most) {
  const Number value = options.number(key, otherwise);
  if (value >= static_cast<Number>(least) && value <= static_cast<Number>(most)) return value;
  refuse_option(key, "a number from " + std::to_string(least) + " to " + std::to_string(most),
                *options.text(key));
}

bool flag(const hal::Options& options, std::string_view key, bool otherwise) {
  return between<int>(options, key, otherwise ? 1 : 0, 0, 1) == 1;
}

std::uint64_t memory_bytes(const hal::Options& options) {
  const std::string_view text = options.text("memory").value_or("4GiB");
  const std::uint64_t bytes = hal::parse_size(text).value_or(0);
  if (bytes != 0 && bytes <= std::uint64_t{1} << 40) return bytes;
  refuse_option("memory", "a size of up to 1024GiB, such as 65536, 16MiB or 2GiB", text);
}

std::string_view sdk_version(const hal::Options& options) {
  const std::string_view text = options.text("sdk").value_or("1.15");
  if (text.empty() || text.size() > 16 || text.find_first_not_of("0123456789.") != text.npos ||
      text.front() == '.' || text.back() == '.' || text.find("..") != text.npos) {
    refuse_option("sdk", "a version such as 1.15", text);
  }
  return text;
}

std::vector<std::string_view> offered_operators(const hal::Options& options) {
  const auto text = options.text("operators");
  std::vector<std::string_view> names;
  for (const auto part : std::views::split(text.value_or(""), '+')) {
    const std::string_view name(part.begin(), part.end());
    const std::size_t before = names.size();
    for (const hal::Schema* schema : hal::standard_operators) {
      if (name == "general" ? hal::is_general(schema->name) : name == schema->name) {
        names.push_back(schema->name);
      }
    }
    if (names.size() == before)
      refuse_option("operators", "a standard operator or 'general'", name);
  }
  if (text && names.empty()) refuse_option("operators", "names with '+' between them", "");
  return names;
}

}  // namespace

Settings::Settings(std::uint32_t index, const char* const* list) {
  if (index >= device_count) {
    throw hal::Failure(TENON_INVALID_ARGUMENT, "the simulator has devices 0 and 1");
  }
  const hal::Options options(
      list, {"generation",    "sdk",     "memory",     "divisible", "streams",      "events",
             "graphs",        "queue",   "seed",       "lag",       "clock_offset", "clock_drift",
             "late_records",  "engines", "fail_call",  "lose_call", "label",        "operators",
             "one_node_maps", "f64",     "specialise", "batch"});
  info.size = sizeof info;
  info.kind = TENON_DEVICE_SIMULATOR;
  info.traits = TENON_TRAIT_COMPILES_PER_SHAPE | TENON_TRAIT_SLOW_OFFSET_VIEWS;
  if (flag(options, "divisible", true)) info.traits |= TENON_TRAIT_DIVISIBLE_BUFFERS;
  if (flag(options, "specialise", false)) info.traits |= TENON_TRAIT_SPECIALISES;
  batch = between(options, "batch", 0U, 0, 1 << 20);
  if (batch != 0) {
    info.traits |= TENON_TRAIT_BATCHES;
    info.max_inline_bytes = 256;
  }
  info.memory_bytes = memory_bytes(options);
  info.alignment = 512;
  info.tail_padding = 32;
  info.max_streams = between(options, "streams", 32U, 4, 65536);
  info.max_events = between(options, "events", 32U, 16, 65536);
  info.generation = between(options, "generation", 2U, 1, 2);
  hal::set_text(info.name, "NPU simulator, generation " + std::to_string(info.generation));
  hal::set_text(info.driver_version, "1.0");
  hal::set_text(info.sdk_version, sdk_version(options));

  label = options.text("label").value_or("");
  seed = options.number<std::uint64_t>("seed", 0);
  lag_milliseconds = between(options, "lag", 5U, 0, 3'600'000);
  max_graphs = between(options, "graphs", 1024U, 0, 65536);
  queue_depth = between(options, "queue", 0U, 0, 1 << 20);
  fail_call = between<std::uint64_t>(options, "fail_call", 0, 0, INT64_MAX);
  lose_call = between<std::uint64_t>(options, "lose_call", 0, 0, INT64_MAX);
  clock_offset_seconds = between(options, "clock_offset", 0.0, -1'000'000'000, 1'000'000'000);
  clock_drift_ppm = between(options, "clock_drift", 0.0, -100'000, 100'000);
  late_records = flag(options, "late_records", false);
  engines = flag(options, "engines", false);
  operators = offered_operators(options);
  one_node_maps = flag(options, "one_node_maps", false);
  f64 = flag(options, "f64", true);
}

}  // namespace npusim
