#pragma once

#include <string>
#include <vector>

#include "tenon/runtime.hpp"

namespace tenon::testing {

// Collects the log while it exists.
class LogLines : public std::vector<std::string> {
 public:
  LogLines() {
    set_log_sink([this](LogLevel, std::string_view text) { emplace_back(text); });
  }
  ~LogLines() { set_log_sink({}); }
};

}  // namespace tenon::testing
