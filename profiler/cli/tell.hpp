#pragma once

#include <iostream>
#include <string>

#include "src/support/printable.hpp"

namespace tenon::profiler {

// Writes one line to stderr, whatever bytes the message holds.
inline void tell(const std::string& message) {
  std::cerr << "tenon-prof: " + detail::printable(message) + "\n";
}

}  // namespace tenon::profiler
