// Which checks of data a value depends on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

// A check is one launch of a kernel that can meet bad data. Each slot numbers its own.
using CheckNumber = std::uint64_t;

// A set of checks, as runs of numbers. It may hold too many, never too few: past `most_runs`, old
// runs of one slot are joined, so that a host far ahead of its device pays a bounded cost.
class Taint {
 public:
  struct Run {
    Slot slot;
    CheckNumber first;
    CheckNumber last;
    auto operator<=>(const Run&) const = default;
  };

  bool empty() const noexcept { return runs_.empty(); }
  void clear() noexcept { runs_.clear(); }
  const std::vector<Run>& runs() const noexcept { return runs_; }

  // The run starts no earlier than those held.
  void append(const Run& run) {
    if (runs_.empty() || !join(runs_.back(), run, 1)) runs_.push_back(run);
  }
  void add(const Run& run) { add({&run, 1}); }
  void add(const Taint& other) { add(other.runs_); }

 private:
  static constexpr std::size_t most_runs = 64;

  // Extends `earlier` over `later`, if that starts at most `reach` past it.
  static bool join(Run& earlier, const Run& later, CheckNumber reach) noexcept {
    if (earlier.slot != later.slot || later.first > earlier.last + reach) return false;
    earlier.last = std::max(earlier.last, later.last);
    return true;
  }
  void add(std::span<const Run> sorted);

  std::vector<Run> runs_;  // sorted, and apart
};

}  // namespace tenon::detail
