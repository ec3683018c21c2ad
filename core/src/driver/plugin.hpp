// One plugin file: loading it, and understanding what it answers.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "tenon/error.hpp"
#include "tenon/hal/plugin.h"

namespace tenon::detail {

struct Plugin {
  std::string name;
  std::string path;
  tenon_plugin table;
};

// Throws, with the reason alone as the message, if the file is no usable plugin.
Plugin load_plugin_file(const std::string& path);

// The error for a call on this thread that has just returned `status`, with the plugin's own text.
Error plugin_error(tenon_status status, std::string_view context);
// That text alone. Taking it clears it, so that it never explains a later call.
std::string take_plugin_text();

// A growable struct at the size that this build knows, with the missing fields zero.
template <typename Growable>
Growable read_struct(const Growable* theirs) {
  Growable ours{};
  std::memcpy(&ours, theirs, std::min<std::size_t>(theirs->size, sizeof ours));
  return ours;
}

}  // namespace tenon::detail
