// Sets of moments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace tenon::profiler {

struct Interval {
  std::int64_t start = 0;
  std::int64_t end = 0;

  std::int64_t length() const { return end - start; }
};

// The moments that some intervals cover, as sorted and disjoint ones.
class Moments {
 public:
  Moments() = default;
  explicit Moments(std::vector<Interval> intervals) : parts_(std::move(intervals)) {
    if (!std::ranges::is_sorted(parts_, {}, &Interval::start))
      std::ranges::sort(parts_, {}, &Interval::start);
    std::size_t count = 0;
    for (const Interval next : parts_) {
      if (count > 0 && next.start <= parts_[count - 1].end) {
        parts_[count - 1].end = std::max(parts_[count - 1].end, next.end);
      } else {
        parts_[count++] = next;
      }
    }
    parts_.resize(count);
    length_before_.reserve(count + 1);
    for (const Interval part : parts_)
      length_before_.push_back(length_before_.back() + part.length());
  }

  const std::vector<Interval>& parts() const { return parts_; }

  // The first part that ends after `time`.
  std::vector<Interval>::const_iterator reaching(std::int64_t time) const {
    return std::ranges::upper_bound(parts_, time, {}, &Interval::end);
  }

  // How much of `range` is in the set.
  std::int64_t overlap(Interval range) const {
    return range.length() <= 0 ? 0 : length_until(range.end) - length_until(range.start);
  }

  // Calls `visit` with each part of `range` that is not in the set.
  template <typename Visit>
  void for_each_gap(Interval range, Visit visit) const {
    for (auto next = reaching(range.start); next != parts_.end() && next->start < range.end;
         ++next) {
      if (next->start > range.start) visit(Interval{range.start, next->start});
      range.start = next->end;
    }
    if (range.start < range.end) visit(range);
  }

 private:
  std::int64_t length_until(std::int64_t time) const {
    const auto next = reaching(time);
    return length_before_[next - parts_.begin()] +
           (next == parts_.end() ? 0 : std::max<std::int64_t>(time - next->start, 0));
  }

  std::vector<Interval> parts_;
  std::vector<std::int64_t> length_before_{0};  // each part, and then the end
};

}  // namespace tenon::profiler
