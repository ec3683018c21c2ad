// Seeded random programs of `map` equal the plain reference, however they are cut.
#include "ops/random_maps.hpp"

#include "npusim/control.hpp"
#include "tenon/graph.hpp"

namespace tenon::testing {
namespace {

// Gives how many of the programs took more than one command. None may go to the host.
int check_programs(const Device& device, std::uint64_t count, bool as_expressions) {
  const Stream stream = device.create_stream();
  const std::uint64_t fallbacks = device.statistic(Statistic::host_fallbacks);
  int split = 0;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    const RandomMap program(stream, seed);
    const std::uint64_t before = device.statistic(Statistic::commands);
    as_expressions ? ops::map(stream, program.assignments()) : program.run_whole();
    split += device.statistic(Statistic::commands) > before + 1 ? 1 : 0;
    EXPECT_EQ(program.mismatch(), "") << "seed " << seed;
  }
  EXPECT_EQ(device.statistic(Statistic::host_fallbacks), fallbacks);
  return split;
}

TEST(RandomMaps, Whole) { EXPECT_EQ(check_programs(open_device("cpu"), 300, false), 0); }

TEST(RandomMaps, AsExpressionsThatAreSplitBySize) {
  EXPECT_GT(check_programs(open_device("cpu"), 300, true), 30);
}

TEST(RandomMaps, NodeByNode) {
  const Simulator simulator("one_node_maps=1");
  EXPECT_GT(check_programs(simulator.device(), 100, false), 50);
  EXPECT_GT(check_programs(simulator.device(), 50, true), 25);
}

TEST(RandomMaps, Fused) {
  // It has no native graphs, so it counts each kernel of a replay.
  Simulator simulator("generation=1");
  const Stream stream = simulator.create_stream();
  std::uint64_t launches[2]{};
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    for (const Fusion fusion : {Fusion::none, Fusion::maps}) {
      const RandomMap program(stream, seed);
      const Graph graph =
          capture(stream, [&] { ops::map(stream, program.assignments(/*stored=*/true)); }, fusion);
      const std::uint64_t before = simulator.count(NPUSIM_LAUNCHES);
      graph.replay();
      launches[static_cast<int>(fusion)] += simulator.count(NPUSIM_LAUNCHES) - before;
      EXPECT_EQ(program.mismatch(), "") << "seed " << seed;
    }
  }
  EXPECT_LT(launches[1], launches[0] / 2);
}

TEST(LongRandomMaps, InEveryWay) {
  const Simulator simulator("one_node_maps=1");
  for (const bool as_expressions : {false, true}) {
    check_programs(open_device("cpu"), 3'000, as_expressions);
    check_programs(simulator.device(), 600, as_expressions);
  }
}

}  // namespace
}  // namespace tenon::testing
