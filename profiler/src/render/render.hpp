// The forms in which a report is shown.
#pragma once

#include <string>

#include "analysis/comparison.hpp"
#include "analysis/report.hpp"

namespace tenon::profiler {

std::string to_terminal(const Report& report);
std::string to_terminal(const Comparison& comparison);

std::string to_json(const Report& report);
std::string to_json(const Comparison& comparison);

// One page that needs no other file.
std::string to_html(const Report& report);

}  // namespace tenon::profiler
