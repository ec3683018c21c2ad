// What the core exports to libtenon_profiler and to the tests. Not a public interface.
#pragma once

#include <chrono>
#include <string>

#include "tenon/export.hpp"

namespace tenon::detail {

// Joins the recorder that owns `folder`. Returns why it cannot, or else an empty text.
TENON_API std::string trace_attach(const std::string& folder);

TENON_API bool trace_attached();

// Hands over the last device records and leaves. No tracing call reaches a plugin afterwards.
TENON_API void trace_detach() noexcept;

// For a failure that has no caller to throw to. Logs it, and turns an exit status of 0 into 1.
TENON_API void report_lost_work(const std::string& what) noexcept;

// Has the timers that flush held-back work pass their time in `sleep`. Null restores the real one.
using Sleep = void (*)(std::chrono::nanoseconds);
TENON_API void replace_flush_clock(Sleep sleep) noexcept;

}  // namespace tenon::detail
