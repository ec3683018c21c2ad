// Giving a graph's temporaries offsets in one block of memory, by their lifetimes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tenon::detail {

// A value that the commands from `first` to `last`, both included, need.
struct Lifetime {
  std::size_t first;
  std::size_t last;
  std::uint64_t bytes;
};

struct ArenaPlan {
  std::vector<std::uint64_t> offsets;  // of each value
  std::uint64_t bytes = 0;             // the end of the highest one
  std::uint64_t live_bytes = 0;        // the most that is live at once, which no plan can beat
};

// Values whose lifetimes meet share no byte. Each offset is a sum of sizes, so it is aligned as the
// sizes are. The same input gives the same plan.
ArenaPlan plan_arena(std::span<const Lifetime> values);

}  // namespace tenon::detail
