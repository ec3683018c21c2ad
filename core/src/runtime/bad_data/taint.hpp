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

// A set of checks, as runs of numbers. A chain of commands makes one run.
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
    if (runs_.empty() || !join(runs_.back(), run)) runs_.push_back(run);
  }
  void add(const Run& run) { add({&run, 1}); }
  void add(const Taint& other) { add(other.runs_); }

 private:
  // Extends `earlier` over `later`, if they touch.
  static bool join(Run& earlier, const Run& later) noexcept {
    if (earlier.slot != later.slot || later.first > earlier.last + 1) return false;
    earlier.last = std::max(earlier.last, later.last);
    return true;
  }
  void add(std::span<const Run> sorted);

  std::vector<Run> runs_;  // sorted, and apart
};

}  // namespace tenon::detail
