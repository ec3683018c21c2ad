#pragma once

#include <memory>

namespace tenon::detail {

// The settings behind an options object, to change. Options are values, so the change must not
// reach their copies.
template <typename Settings>
Settings& unshared(std::shared_ptr<const Settings>& settings) {
  const auto own = std::make_shared<Settings>(settings ? *settings : Settings{});
  settings = own;
  return *own;
}

}  // namespace tenon::detail
