// What the command line asked for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tool/coverage.hpp"

namespace tenon::conform {

struct Settings {
  std::string plugin;
  std::vector<std::string> options;  // "key=value"
  // Added to `options`, these make the device fail.
  std::optional<std::vector<std::string>> losing_options;
  std::vector<Expectation> expected;
  std::uint32_t device = 0;
  std::uint32_t timeout_seconds = 300;
  std::uint32_t seed = 0;
  bool small = false;
  bool one_form = false;
  bool lowerings = false;
  bool runtime_only = false;
  bool verbose = false;
};

inline Settings settings;

}  // namespace tenon::conform
