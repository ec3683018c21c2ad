// A program's own marks in a profile (see docs/profiling.md). When nothing records, each costs a
// nanosecond or two. A recording keeps names for the life of the process: reuse a small set.
#pragma once

#include <atomic>
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "tenon/export.hpp"

namespace tenon::detail {

// A thread's spans, outermost first, which errors about bad data name.
struct OpenSpans {
  static constexpr unsigned most = 16;
  static constexpr std::size_t longest_copy = 63;

  void push_lasting(const char* name) noexcept {
    if (const unsigned place = depth++; place < most) names[place] = name;
  }
  void push(std::string_view name) noexcept {
    char* const copy = copies[depth % most];
    if (depth < most) copy[name.copy(copy, longest_copy)] = '\0';
    push_lasting(copy);
  }

  unsigned depth;
  const char* names[most];
  char copies[most][longest_copy + 1];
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
  // A literal is not copied, since each store counts here.
  template <typename Char, std::size_t size>
    requires std::is_same_v<Char, const char>
  [[nodiscard]] explicit Span(Char (&literal)[size]) noexcept : open_(recording()) {
    detail::open_spans.push_lasting(literal);
    if (open_) [[unlikely]] {
      detail::trace_begin_span(literal);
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
