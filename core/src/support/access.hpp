#pragma once

#include <utility>

#include "support/fail.hpp"
#include "tenon/stream.hpp"

namespace tenon::detail {

// The core's way into its public handles.
struct Access {
  // Throws if the handle is empty. `what` is its type's name.
  template <typename Handle>
  static auto& state(const Handle& handle, const char* what) {
    if (!handle.state_) [[unlikely]] {
      refuse("this ", what, " is an empty handle");
    }
    return *handle.state_;
  }

  template <typename Handle>
  static const auto& pointer(const Handle& handle) noexcept {
    return handle.state_;
  }

  template <typename Handle, typename Pointer>
  static Handle make(Pointer state) {
    Handle handle;
    handle.state_ = std::move(state);
    return handle;
  }
};

}  // namespace tenon::detail
