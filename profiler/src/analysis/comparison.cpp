#include "analysis/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace tenon::profiler {
namespace {

constexpr double gated_share = 0.05;

// By name alone, so that runs on different devices, or with and without graphs, line up. Of rows
// with one name, the first is the largest and gives the median.
std::map<std::string, Row> by_name(const Report& report) {
  std::map<std::string, Row> rows;
  for (const Row& row : report.operators) {
    const auto [entry, added] = rows.try_emplace(row.name, row);
    if (added) continue;
    entry->second.time.count += row.time.count;
    entry->second.time.total += row.time.total;
    entry->second.share += row.share;
  }
  return rows;
}

std::vector<std::string> kinds_only_in(const Report& report, const Report& other) {
  std::set<std::string> kinds;
  for (const Finding& finding : report.findings) kinds.insert(finding.kind);
  for (const Finding& finding : other.findings) kinds.erase(finding.kind);
  return {kinds.begin(), kinds.end()};
}

Spread once(double time) { return {1, time, time, time, time, time, time}; }

}  // namespace

std::vector<const Change*> Comparison::slower_than(double percent) const {
  std::vector<const Change*> slower;
  const auto consider = [&](const Change& change) {
    if (change.gated && 100 * change.after.median > (100 + percent) * change.before.median)
      slower.push_back(&change);
  };
  consider(overall);
  std::ranges::for_each(operators, consider);
  return slower;
}

Comparison compare(const Report& before, const Report& after) {
  Comparison comparison{.by_step = before.steps.count > 0 && after.steps.count > 0,
                        .findings_gained = kinds_only_in(after, before),
                        .findings_lost = kinds_only_in(before, after)};
  comparison.overall = comparison.by_step
                           ? Change{"step", before.steps, after.steps, true}
                           : Change{"whole run", once(before.duration), once(after.duration), true};
  std::map<std::string, Row> old_rows = by_name(before);
  std::map<std::string, Row> new_rows = by_name(after);
  for (const auto& [name, row] : new_rows) old_rows.try_emplace(name);
  for (const auto& [name, old_row] : old_rows) {
    const Row& new_row = new_rows[name];
    Change& change = comparison.operators.emplace_back(Change{name, old_row.time, new_row.time});
    change.gated = change.in_both() && std::max(old_row.share, new_row.share) >= gated_share;
  }
  std::ranges::stable_sort(comparison.operators, std::greater{}, [](const Change& change) {
    return std::abs(change.after.total - change.before.total);
  });
  return comparison;
}

}  // namespace tenon::profiler
