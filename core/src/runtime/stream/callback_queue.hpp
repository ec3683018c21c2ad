#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>

#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

// Completion callbacks that run in order: see callbacks.hpp. Under the device's lock.
struct CallbackQueue {
  struct Entry {
    Point point;
    std::function<void(std::exception_ptr)> function;
  };

  std::deque<Entry> entries;  // the front one may be running
  std::uint64_t finished = 0;
};

}  // namespace tenon::detail
