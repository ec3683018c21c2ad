// Counting and failing this thread's calls of operator new, which takes a program of its own.
#pragma once

#include <cstddef>

namespace tenon::testing {

inline thread_local std::size_t allocations = 0;
// The call that brings `allocations` to this number throws std::bad_alloc.
inline thread_local std::size_t failing_allocation = 0;

}  // namespace tenon::testing
