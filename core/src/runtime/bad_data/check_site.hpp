#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "tenon/trace.hpp"

namespace tenon::detail {

// What the error will say, if a launch meets bad data. Its texts live as long as the process.
struct CheckSite {
  std::string_view call;
  std::string_view valid_data;  // each "{}" stands for the next of `limits`
  std::array<std::int64_t, 3> limits{};
  std::int64_t first_row = 0;  // where the launch's rows start among the call's
  std::int32_t code = 0;       // TENON_BAD_*, in place of the kernel's, for a step of a lowering
  std::array<char, OpenSpans::longest_copy + 1> span{};  // the start of its name, and a NUL
  unsigned span_depth = 0;                               // 0 if no span is known

  // Takes this thread's innermost span, passing over one that the call itself has opened.
  void note_span() noexcept {
    for (span_depth = std::min(open_spans.depth, OpenSpans::most); span_depth > 0; --span_depth) {
      if ((open_spans.origins >> (span_depth - 1) & 1U) != 0) continue;
      // It is null where a span has ended on another thread than it began on.
      const char* const text = open_spans.names[span_depth - 1];
      const std::string_view name = text != nullptr ? text : call;
      span[name.copy(span.data(), span.size() - 1)] = '\0';
      if (name != call) return;
    }
  }
};

}  // namespace tenon::detail
