// A program's own marks in a profile (see docs/profiling.md). When nothing records, each costs one
// load and one branch. Names are copied, and kept for the life of the process: reuse a small set.
#pragma once

#include <atomic>
#include <string_view>

#include "tenon/export.hpp"

namespace tenon::detail {
TENON_API extern std::atomic<bool> trace_recording;
TENON_API void trace_begin_span(std::string_view name) noexcept;
TENON_API void trace_end_span() noexcept;
TENON_API void trace_counter(std::string_view name, double value) noexcept;
TENON_API void trace_step() noexcept;
}  // namespace tenon::detail

namespace tenon::trace {

// Whether a profiler is recording this process now.
inline bool recording() noexcept { return detail::trace_recording.load(std::memory_order_relaxed); }

// Names what this thread does while the object lives. Findings cite the innermost span.
class Span {
 public:
  [[nodiscard]] explicit Span(std::string_view name) noexcept : open_(recording()) {
    if (open_) [[unlikely]] {
      detail::trace_begin_span(name);
    }
  }
  ~Span() {
    if (open_) [[unlikely]] {
      detail::trace_end_span();
    }
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

 private:
  bool open_;
};

// Adds a point to the curve `name`, such as the loss.
inline void counter(std::string_view name, double value) noexcept {
  if (recording()) [[unlikely]] {
    detail::trace_counter(name, value);
  }
}

// Call it at the top of the main loop: a step lasts from one mark to the next.
inline void mark_step() noexcept {
  if (recording()) [[unlikely]] {
    detail::trace_step();
  }
}

}  // namespace tenon::trace
