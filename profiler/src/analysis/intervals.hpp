// Sets of moments, as lists of intervals.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tenon::profiler {

struct Interval {
  std::int64_t start = 0;
  std::int64_t end = 0;

  std::int64_t length() const { return end - start; }
};

// Sorted and disjoint, once `merge` has run.
using Intervals = std::vector<Interval>;

inline void merge(Intervals& set) {
  if (!std::ranges::is_sorted(set, {}, &Interval::start))
    std::ranges::sort(set, {}, &Interval::start);
  std::size_t count = 0;
  for (const Interval next : set) {
    if (count > 0 && next.start <= set[count - 1].end) {
      set[count - 1].end = std::max(set[count - 1].end, next.end);
    } else {
      set[count++] = next;
    }
  }
  set.resize(count);
}

// The first interval that ends after `time`.
inline Intervals::const_iterator reaching(const Intervals& set, std::int64_t time) {
  return std::ranges::upper_bound(set, time, {}, &Interval::end);
}

// How much of `range` is in `set`.
inline std::int64_t overlap(const Intervals& set, Interval range) {
  std::int64_t total = 0;
  for (auto next = reaching(set, range.start); next != set.end() && next->start < range.end;
       ++next) {
    total += std::min(next->end, range.end) - std::max(next->start, range.start);
  }
  return total;
}

// Calls `visit` with each part of `range` that is not in `set`.
template <typename Visit>
void for_each_gap(const Intervals& set, Interval range, Visit visit) {
  for (auto next = reaching(set, range.start); next != set.end() && next->start < range.end;
       ++next) {
    if (next->start > range.start) visit(Interval{range.start, next->start});
    range.start = next->end;
  }
  if (range.start < range.end) visit(range);
}

}  // namespace tenon::profiler
