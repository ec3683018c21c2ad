#pragma once

#include <stdexcept>
#include <string>

#include "tenon/export.hpp"

namespace tenon {

// The list may grow.
enum class ErrorCode : int {
  invalid_argument = 1,
  unsupported = 2,
  out_of_memory = 3,
  busy = 4,
  io = 5,
  device_lost = 6,
  not_found = 7,        // a device, file or tensor that does not exist
  bad_data = 8,         // an id or label out of range, or a damaged file
  invalid_state = 9,    // a call that is not allowed now: in a capture, after fork or shutdown
  plugin_failure = 10,  // a plugin returned a code that Tenon does not know
};

// What every Tenon function throws. The message says what failed, where, and what to try.
class TENON_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tenon
