#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tenon::detail {

// Converts another clock's readings to the host's, along straight lines between pairs that were
// read together. So it follows any offset, rate and drift, and keeps order.
class ClockMap {
 public:
  // Ignores a pair in which either clock has not advanced.
  void add(std::int64_t other, std::int64_t host) {
    if (!pairs_.empty() && (other <= pairs_.back().other || host <= pairs_.back().host)) return;
    if (pairs_.size() == max_pairs) thin_older_half();
    pairs_.push_back({other, host});
  }

  bool empty() const { return pairs_.empty(); }

  // Needs a pair. Outside the pairs, it goes on at their mean rate.
  std::int64_t to_host(std::int64_t other) const {
    const Pair& first = pairs_.front();
    const Pair& last = pairs_.back();
    if (pairs_.size() == 1) return first.host + (other - first.other);
    if (other <= first.other) return along(first, last, other);
    if (other >= last.other) return along(last, first, other);
    const Pair& recent = pairs_[pairs_.size() - 2];
    if (other >= recent.other) return along(recent, last, other);
    const auto next = std::ranges::upper_bound(pairs_, other, {}, &Pair::other);
    return along(*(next - 1), *next, other);
  }

 private:
  struct Pair {
    std::int64_t other;
    std::int64_t host;
  };
  static constexpr std::size_t max_pairs = 4096;

  static std::int64_t along(const Pair& from, const Pair& to, std::int64_t other) {
    const double rate =
        static_cast<double>(to.host - from.host) / static_cast<double>(to.other - from.other);
    return from.host + static_cast<std::int64_t>(rate * static_cast<double>(other - from.other));
  }

  // Old pairs stay, more sparsely, because a plugin may hold all its records until the end.
  void thin_older_half() {
    for (std::size_t i = 1; i < max_pairs / 4; ++i) pairs_[i] = pairs_[2 * i];
    pairs_.erase(pairs_.begin() + max_pairs / 4, pairs_.begin() + max_pairs / 2);
  }

  std::vector<Pair> pairs_;
};

}  // namespace tenon::detail
