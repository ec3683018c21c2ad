// A program's own marks in a profile (see docs/profiling.md). When nothing records, each costs a
// nanosecond or two. A recording keeps names for the life of the process: reuse a small set.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tenon/export.hpp"

namespace tenon::detail {

// The start of a span's name.
struct SpanName {
  std::string_view text() const noexcept { return {bytes, size}; }

  char bytes[63];
  std::uint8_t size;
};

// A thread's spans, outermost first, which errors about bad data name.
struct OpenSpans {
  static constexpr unsigned most = 16;

  void push(std::string_view name) noexcept {
    const unsigned place = depth++;
    if (place >= most) return;
    const std::size_t size = std::min(name.size(), sizeof(SpanName::bytes));
    if (size != 0) std::memcpy(names[place].bytes, name.data(), size);
    names[place].size = static_cast<std::uint8_t>(size);
  }

  unsigned depth;
  SpanName names[most];
};

TENON_API extern constinit thread_local OpenSpans open_spans;
TENON_API extern std::atomic<bool> trace_recording;
TENON_API void trace_begin_span(std::string_view name) noexcept;
TENON_API void trace_end_span() noexcept;
TENON_API void trace_counter(std::string_view name, double value) noexcept;
TENON_API void trace_step() noexcept;
}  // namespace tenon::detail

namespace tenon::trace {

// Whether a profiler is recording this process now.
inline bool recording() noexcept { return detail::trace_recording.load(std::memory_order_relaxed); }

// Names what this thread does while the object lives. A profile's findings, and errors about bad
// data, cite the innermost span.
class Span {
 public:
  [[nodiscard]] explicit Span(std::string_view name) noexcept : open_(recording()) {
    detail::open_spans.push(name);
    if (open_) [[unlikely]] {
      detail::trace_begin_span(name);
    }
  }
  ~Span() {
    --detail::open_spans.depth;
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
