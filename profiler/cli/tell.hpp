#pragma once

#include <iostream>
#include <string>

#include "text.hpp"

namespace tenon::profiler {

// Writes one line to stderr, whatever bytes the message holds.
inline void tell(const std::string& message) {
  std::cerr << "tenon-prof: " + printable(valid_utf8(message)) + "\n";
}

}  // namespace tenon::profiler
