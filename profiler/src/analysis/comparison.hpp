// Two runs side by side.
#pragma once

#include <string>
#include <vector>

#include "analysis/report.hpp"

namespace tenon::profiler {

struct Change {
  std::string name;
  std::string shapes;    // empty for all of an operator
  Spread before, after;  // a count of 0: absent from that run
  // Whether --fail-above looks at it: the steps (or the runs), and calls in both runs that make
  // up 5% of either's device time. Calls are told apart by shape, unless a trace has none.
  bool gated = false;

  bool in_both() const { return before.median > 0 && after.count > 0; }
  // Of the median; 0.25 is a quarter slower.
  double growth() const { return in_both() ? after.median / before.median - 1 : 0; }
};

struct Comparison {
  bool by_step = false;  // else `overall` compares the whole recordings
  Change overall;
  std::vector<Change> operators, shapes;  // largest change in total time first
  std::vector<std::string> warnings_before, warnings_after;
  std::vector<std::string> findings_gained, findings_lost;  // kinds

  std::vector<const Change*> slower_than(double percent) const;
};

Comparison compare(const Report& before, const Report& after);

}  // namespace tenon::profiler
