// What the core's tests share.
#pragma once

#include "npusim/control.hpp"
#include "support/log_lines.hpp"

namespace tenon::testing {

inline Device fresh_minimal() {
  return open_device(load_plugin(build_dir() / "tests/plugins/libtenon_minimal.so"));
}

}  // namespace tenon::testing
