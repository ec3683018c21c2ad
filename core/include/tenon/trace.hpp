// A program's own marks in a profile (see docs/profiling.md). When nothing records, each costs a
// nanosecond or two. A recording keeps names for the life of the process: reuse a small set.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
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
  unsigned origins;  // bit i: names[i] is an Origin
  const char* names[most];
  char copies[most][longest_copy + 1];
};

TENON_API extern constinit thread_local OpenSpans open_spans;
TENON_API extern std::atomic<bool> trace_recording;
TENON_API void trace_begin_span(std::string_view name) noexcept;
TENON_API void trace_end_span() noexcept;
TENON_API void trace_begin_origin(const char* lines) noexcept;
TENON_API void trace_end_origin() noexcept;
TENON_API void trace_begin_collective(std::string_view name, int rank) noexcept;
TENON_API void trace_padding(std::int64_t used, std::int64_t padded) noexcept;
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

// For a framework: says where in its user's program this thread is, with a line for each level,
// such as "encoder\nlayers.3\nmodel.py:80". Device time is attributed to those as to spans, but
// they do not show on the timeline. The text must outlive the object. Give null unless
// `recording()`, or in a capture.
class Origin {
 public:
  [[nodiscard]] explicit Origin(const char* lines) noexcept
      : open_(lines != nullptr && *lines != '\0') {
    if (open_) [[unlikely]] {
      detail::trace_begin_origin(lines);
    }
  }
  ~Origin() {
    if (open_) [[unlikely]] {
      detail::trace_end_origin();
    }
  }
  Origin(const Origin&) = delete;
  Origin& operator=(const Origin&) = delete;

 private:
  bool open_;
};

// For a framework: this thread exchanges data with other ranks, and so waits for the last of them.
class Collective {
 public:
  [[nodiscard]] Collective(std::string_view name, int rank) noexcept : open_(recording()) {
    if (open_) detail::trace_begin_collective(name, rank);
  }
  ~Collective() {
    if (open_) detail::trace_end_span();
  }
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;

 private:
  bool open_;
};

// Says that this thread's next work is on `padded` rows or tokens, of which `used` are real on
// average. `Buckets::fit`, `pad` and `padding_mask` call it themselves.
inline void padding(std::int64_t used, std::int64_t padded) noexcept {
  if (recording()) [[unlikely]] {
    detail::trace_padding(used, padded);
  }
}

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
