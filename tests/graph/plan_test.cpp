#include <gtest/gtest.h>

#include <random>

#include "graphs/arena_plan.hpp"

namespace tenon::detail {
namespace {

TEST(ArenaPlan, NothingTakesNothing) { EXPECT_EQ(plan_arena({}).bytes, 0U); }

TEST(ArenaPlan, AChainNeedsTwoLinks) {
  std::vector<Lifetime> chain;
  for (std::size_t i = 0; i < 20; ++i) chain.push_back({i, i + 1, std::uint64_t{1} << 33});
  const ArenaPlan plan = plan_arena(chain);
  EXPECT_EQ(plan.bytes, std::uint64_t{1} << 34);
  EXPECT_EQ(plan.live_bytes, plan.bytes);
}

TEST(ArenaPlan, AHugeGraphReusesItsMemory) {
  std::mt19937 random(1);
  std::vector<Lifetime> values;
  for (std::size_t first = 0; first < 50'000; ++first) {
    values.push_back({first, first + random() % 40, std::uint64_t{256} << random() % 4});
  }
  const ArenaPlan plan = plan_arena(values);
  EXPECT_LE(plan.bytes, plan.live_bytes * 1.3);
  for (std::size_t a = 0; a < values.size(); ++a) {
    for (std::size_t b = a + 1; b < values.size() && values[b].first <= values[a].last; ++b) {
      ASSERT_TRUE(plan.offsets[a] + values[a].bytes <= plan.offsets[b] ||
                  plan.offsets[b] + values[b].bytes <= plan.offsets[a]);
    }
  }
}

TEST(ArenaPlan, RandomLifetimesNeverOverlapAndWasteUnderATenth) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> values;
    for (std::size_t first = 0; first < 120; ++first) {
      const std::size_t span = random() % 5 == 0 ? random() % 100 : random() % 4;
      values.push_back(
          {first, first + span, (std::uint64_t{256} << random() % 8) * (1 + seed % 3)});
    }
    const ArenaPlan plan = plan_arena(values);
    EXPECT_GE(plan.bytes, plan.live_bytes);
    EXPECT_LE(plan.bytes, plan.live_bytes * 1.1) << "seed " << seed;
    for (std::size_t a = 0; a < values.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % 256, 0U);
      ASSERT_LE(plan.offsets[a] + values[a].bytes, plan.bytes);
      for (std::size_t b = a + 1; b < values.size() && values[b].first <= values[a].last; ++b) {
        ASSERT_TRUE(plan.offsets[a] + values[a].bytes <= plan.offsets[b] ||
                    plan.offsets[b] + values[b].bytes <= plan.offsets[a]);
      }
    }
  }
}

}  // namespace
}  // namespace tenon::detail
