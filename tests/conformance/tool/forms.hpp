// Whether a call is valid, and the forms in which the core offers it to a plugin.
#pragma once

#include <memory>

#include "tool/launch.hpp"

namespace tenon::conform {

// The requirement of its schema that the call breaks; empty if it is valid.
std::string fault_in(const Call& call);

// The core skips a call that does not.
bool writes_anything(const Call& call);

// The call in the lowest version of its operator that can express it.
Call lowest_version(Call call);

// A call, offered as it is, then contiguous, then with f32 for its 16-bit floats, until the plugin
// takes it. These members are of the last form that was offered.
struct Offer {
  Offer(const Call& whole, Arrangement first) : call(whole), arrangement(std::move(first)) {}
  // Whether the plugin took a form.
  bool make(Device& device);

  Call call;
  Arrangement arrangement;
  std::unique_ptr<Launch> launch;
};

}  // namespace tenon::conform
