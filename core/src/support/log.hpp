#pragma once

#include <string_view>

#include "tenon/runtime.hpp"

namespace tenon::detail {

// Applies TENON_LOG.
void read_log_level();

void log(LogLevel level, std::string_view text) noexcept;

}  // namespace tenon::detail
