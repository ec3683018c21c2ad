#include "analysis/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace tenon::profiler {
namespace {

constexpr double gated_share = 0.05;

// By name and shapes alone, so that runs on different devices, or with and without graphs, line up.
// Of rows that are alike in those, the first is the largest and gives the median.
using Rows = std::map<std::pair<std::string, std::string>, Row>;

Rows merged(const std::vector<Row>& all) {
  Rows rows;
  for (const Row& row : all) {
    const auto [entry, added] = rows.try_emplace({row.name, row.shapes}, row);
    if (added) continue;
    entry->second.time.count += row.time.count;
    entry->second.time.total += row.time.total;
    entry->second.share += row.share;
  }
  return rows;
}

std::vector<Change> changes(const std::vector<Row>& before, const std::vector<Row>& after,
                            const std::set<std::string>& ungated) {
  Rows old_rows = merged(before);
  Rows new_rows = merged(after);
  for (const auto& [key, row] : new_rows) old_rows.try_emplace(key);
  std::vector<Change> all;
  for (const auto& [key, old_row] : old_rows) {
    const Row& new_row = new_rows[key];
    Change& change = all.emplace_back(Change{key.first, key.second, old_row.time, new_row.time});
    change.gated = change.in_both() && !ungated.contains(key.first) &&
                   std::max(old_row.share, new_row.share) >= gated_share;
  }
  std::ranges::stable_sort(all, std::greater{}, [](const Change& change) {
    return std::abs(change.after.total - change.before.total);
  });
  return all;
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
  std::ranges::for_each(shapes, consider);
  return slower;
}

Comparison compare(const Report& before, const Report& after) {
  Comparison comparison{.by_step = before.steps.count > 0 && after.steps.count > 0,
                        .warnings_before = before.warnings,
                        .warnings_after = after.warnings,
                        .findings_gained = kinds_only_in(after, before),
                        .findings_lost = kinds_only_in(before, after)};
  comparison.overall = comparison.by_step ? Change{"step", "", before.steps, after.steps, true}
                                          : Change{"whole run", "", once(before.duration),
                                                   once(after.duration), true};
  // An operator's median says little where its shapes differ.
  std::set<std::string> shaped;
  if (!before.shapes.empty() && !after.shapes.empty()) {
    comparison.shapes = changes(before.shapes, after.shapes, {});
    for (const Change& change : comparison.shapes) shaped.insert(change.name);
  }
  comparison.operators = changes(before.operators, after.operators, shaped);
  return comparison;
}

}  // namespace tenon::profiler
