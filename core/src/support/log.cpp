#include "support/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>

#include "support/process.hpp"
#include "support/settings.hpp"

namespace tenon {
namespace {

struct Log {
  Log() {
    console.set_pattern("tenon: %^%l%$: %v");
    console.set_level(spdlog::level::debug);
  }

  spdlog::logger console{"tenon", std::make_shared<spdlog::sinks::stderr_color_sink_st>()};
  std::function<void(LogLevel, std::string_view)> sink;
};

// Under leaf_mutex.
Log& the_log() {
  static Log& log = *new Log;
  return log;
}

std::atomic<int> threshold{static_cast<int>(LogLevel::warning)};

}  // namespace

void set_log_sink(std::function<void(LogLevel, std::string_view)> sink) {
  const std::scoped_lock lock(detail::leaf_mutex());
  the_log().sink.swap(sink);
}

void detail::read_log_level() {
  const std::string name = setting("TENON_LOG");
  threshold = name == "debug"   ? 0
              : name == "info"  ? 1
              : name == "error" ? 3
              : name == "off"   ? 4
                                : 2;
}

void detail::log(LogLevel level, std::string_view text) noexcept {
  static constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                     spdlog::level::err};
  if (static_cast<int>(level) < threshold) return;
  const std::scoped_lock lock(leaf_mutex());
  try {
    if (the_log().sink) {
      the_log().sink(level, text);
    } else {
      the_log().console.log(levels[static_cast<std::size_t>(level)],
                            spdlog::string_view_t(text.data(), text.size()));
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): a log that fails has nowhere to report it
  }
}

}  // namespace tenon
