#include "graphs/arena_plan.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tenon::detail {
namespace {

// The best plan is NP-hard to find. Placing the largest values first nearly always reaches the
// bound; when it does not, the values that stick out above the bound go earlier in the next try.
constexpr int most_tries = 64;
// Keeps the tries of a huge graph, each quadratic in its values, to a fraction of a second.
constexpr std::uint64_t most_comparisons = 200'000'000;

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

  ArenaPlan best;
  const std::uint64_t comparisons = values.size() * values.size() / 2;
  for (int attempt = 0; attempt < most_tries; ++attempt) {
    std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair{-priority[i], i}; });
    ArenaPlan plan = place(values, order);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (plan.offsets[i] + values[i].bytes > bound) priority[i] *= 2;
    }
    if (attempt == 0 || plan.bytes < best.bytes) best = std::move(plan);
    if (best.bytes <= bound + bound / 100 || comparisons * (attempt + 1) > most_comparisons) break;
  }
  best.live_bytes = bound;
  return best;
}

}  // namespace tenon::detail
