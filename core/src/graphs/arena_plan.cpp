#include "graphs/arena_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace tenon::detail {
namespace {

// The best plan is NP-hard to find. Placing the largest values first nearly always reaches the
// bound; when it does not, the values that stick out above the bound go earlier in the next try.
constexpr int most_tries = 64;
// Each try is quadratic in the values, so a huge graph gets few or none, and keeps the sweep's
// plan.
constexpr std::uint64_t most_comparisons = 50'000'000;

std::uint64_t most_live_bytes(std::span<const Lifetime> values) {
  std::size_t end = 0;
  for (const Lifetime& value : values) end = std::max(end, value.last + 1);
  std::vector<std::uint64_t> change(end + 1);
  for (const Lifetime& value : values) {
    change[value.first] += value.bytes;
    change[value.last + 1] -= value.bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

// The gaps below the top of an arena, which grows when none fits.
class Gaps {
 public:
  std::uint64_t take(std::uint64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset);
      add(offset + bytes, size - bytes);
      return offset;
    }
    return std::exchange(top_, top_ + bytes);
  }

  void give(std::uint64_t offset, std::uint64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      if (const auto [start, size] = *std::prev(next); start + size == offset) {
        bytes += remove(offset = start);
      }
    }
    offset + bytes == top_ ? void(top_ = offset) : add(offset, bytes);
  }

 private:
  void add(std::uint64_t offset, std::uint64_t bytes) {
    if (bytes == 0) return;
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  std::uint64_t remove(std::uint64_t offset) {
    const std::uint64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::uint64_t, std::uint64_t> by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
  std::uint64_t top_ = 0;
};

// Allocates and frees the values in the order of the commands, as an eager run would.
ArenaPlan sweep(std::span<const Lifetime> values) {
  std::vector<std::tuple<std::size_t, bool, std::size_t>> events;  // command, is freed, value
  for (std::size_t i = 0; i < values.size(); ++i) {
    events.insert(events.end(), {{values[i].first, false, i}, {values[i].last, true, i}});
  }
  std::ranges::sort(events);
  ArenaPlan plan{.offsets = std::vector<std::uint64_t>(values.size())};
  Gaps gaps;
  for (const auto& [command, is_freed, i] : events) {
    if (is_freed) {
      gaps.give(plan.offsets[i], values[i].bytes);
    } else {
      plan.offsets[i] = gaps.take(values[i].bytes);
      plan.bytes = std::max(plan.bytes, plan.offsets[i] + values[i].bytes);
    }
  }
  return plan;
}

// Puts each value in turn at the lowest offset where it fits.
ArenaPlan place(std::span<const Lifetime> values, std::span<const std::size_t> order) {
  struct Placed {
    std::uint64_t offset;
    Lifetime value;
  };
  ArenaPlan plan{.offsets = std::vector<std::uint64_t>(values.size())};
  std::vector<Placed> placed;  // by offset
  for (const std::size_t index : order) {
    const Lifetime& value = values[index];
    std::uint64_t offset = 0;
    for (const Placed& other : placed) {
      if (other.offset >= offset + value.bytes) break;
      if (other.value.first <= value.last && value.first <= other.value.last) {
        offset = std::max(offset, other.offset + other.value.bytes);
      }
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::offset), {offset, value});
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + value.bytes);
  }
  return plan;
}

}  // namespace

ArenaPlan plan_arena(std::span<const Lifetime> values) {
  const std::uint64_t bound = most_live_bytes(values);
  std::vector<double> priority;
  for (const Lifetime& value : values) priority.push_back(static_cast<double>(value.bytes));
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);

  ArenaPlan best = sweep(values);
  const std::uint64_t comparisons = values.size() * values.size() / 2;
  for (int attempt = 1; attempt <= most_tries; ++attempt) {
    if (best.bytes <= bound + bound / 100 || comparisons * attempt > most_comparisons) break;
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair{-priority[i], i}; });
    ArenaPlan plan = place(values, order);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (plan.offsets[i] + values[i].bytes > bound) priority[i] *= 2;
    }
    if (plan.bytes < best.bytes) best = std::move(plan);
  }
  best.live_bytes = bound;
  return best;
}

}  // namespace tenon::detail
