// Comparing two recordings of one function.
#pragma once

#include <string>

#include "graphs/recording.hpp"

namespace tenon::detail {

struct Difference {
  explicit operator bool() const { return !text.empty(); }

  std::string text;  // of the first, such as "affine is given another value for scale: 3, not 2"
  // Other tensors from outside are used, and that may account for all that differs.
  bool replaced = false;
};

// What is remembered of a recording that is gone. If two have the same commands and other scalars,
// a scalar has changed.
struct Digest {
  std::uint64_t commands = 0;
  std::uint64_t scalars = 0;
};
Digest digest_of(const Recording& recording);

Difference compare(const Recording& earlier, const Recording& later);

}  // namespace tenon::detail
