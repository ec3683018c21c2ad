// Graphs that are given other tensors at each replay.
#include "support/devices.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// total += 2 x, and result = total * total.
Graph accumulating(const Stream& stream) {
  return capture_with_placeholders(stream, [&] {
    const Tensor x = empty(stream, {2}), total = empty(stream, {2});
    ops::add(stream, total, ops::add(stream, x, x), total);
    return std::vector{x, total, ops::multiply(stream, total, total)};
  });
}

TEST(Placeholders, EachReplayWorksOnItsOwnTensorsWhereverTheyLie) {
  Simulator sim;
  const Stream stream = sim.create_stream(), other = sim.create_stream();
  const Graph graph = accumulating(stream);
  std::mt19937 random(1);
  // The views at odd rows are not aligned.
  const Tensor totals = full(stream, {3, 2}, 0);
  std::array<float, 3> expected{};
  std::vector<std::pair<Tensor, float>> results;
  for (int step = 0; step < 200; ++step) {
    const auto row = static_cast<std::int64_t>(random() % 16 < 3 ? random() % 3 : 0);
    const float total = expected.at(row) += 2;
    results.emplace_back(empty(stream, {2}), total * total);
    graph.replay(std::array{full(other, {2}, 1), totals.select(0, row), results.back().first});
    if (random() % 4 == 0) results.pop_back();
    if (random() % 16 == 0) stream.device().trim();
  }
  for (const auto& [result, value] : results) {
    ASSERT_THAT(to_vector<float>(other, result), Each(value));
  }
  EXPECT_EQ(sim.count(NPUSIM_RACES), 0U);
}

TEST(Placeholders, ThePluginsGraphGetsTheCommandsWhoseTensorsStay) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Graph graph = accumulating(stream);
  const Tensor x = full(stream, {2}, 1), total = full(stream, {2}, 0);
  std::vector<Tensor> results;
  for (int step = 0; step < 20; ++step) {
    const std::uint64_t before = sim.count(NPUSIM_LAUNCHES);
    graph.replay(std::array{x, total, results.emplace_back(empty(stream, {2}))});
    EXPECT_EQ(sim.count(NPUSIM_LAUNCHES) - before, step == 0 ? 3U : 1U);
  }
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 1U);
  EXPECT_THAT(to_vector<float>(stream, results.back()), ElementsAre(1600, 1600));
}

TEST(Placeholders, AGraphHoldsNoneOfItsTensors) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Graph graph = accumulating(stream);
  const std::uint64_t before = stream.device().statistic(Statistic::live_bytes);
  for (int step = 0; step < 3; ++step) {
    graph.replay(std::array{full(stream, {2}, 1), full(stream, {2}, 1), empty(stream, {2})});
  }
  EXPECT_EQ(stream.device().statistic(Statistic::live_bytes), before);
}

TEST(Placeholders, BadDataFollowsTheTensors) {
  Simulator sim;
  const Stream stream = sim.create_stream(), reader = sim.create_stream();
  const Tensor table = full(stream, {3, 2}, 1);
  const Graph lookup = capture_with_placeholders(stream, [&] {
    const Tensor ids = empty(stream, {1}, DType::i32);
    return std::vector{ids, ops::gather(stream, table, ids)};
  });
  const Tensor bad = empty(stream, {2}), good = empty(stream, {2}), result = empty(stream, {2});
  lookup.replay(std::array{full(stream, {1}, 7, DType::i32), bad});
  lookup.replay(std::array{full(stream, {1}, 2, DType::i32), good});
  accumulating(stream).replay(std::array{bad, full(stream, {2}, 0), result});
  EXPECT_THAT(to_vector<float>(reader, good), Each(1));
  EXPECT_THROW(to_vector<float>(reader, result), Error);
  EXPECT_THROW(stream.synchronize(), Error);
}

TEST(Placeholders, RefusesATensorThatTheGraphItselfWritesOrReads) {
  const Stream stream = open_device("cpu").create_stream();
  const Tensor weights = full(stream, {2, 2}, 3), result = empty(stream, {2, 2});
  Tensor product;
  const Graph graph = capture_with_placeholders(stream, [&] {
    const Tensor x = empty(stream, {2, 2});
    product = ops::matmul(stream, x, weights);
    return std::vector{x, ops::add(stream, product, weights)};
  });
  graph.replay(std::vector{weights, result});
  EXPECT_THAT(to_vector<float>(stream, result), Each(21));
  for (const std::vector<Tensor>& given : {std::vector{product, result}, {result, weights}}) {
    EXPECT_THAT([&] { graph.replay(given); }, ThrowsMessage<Error>(HasSubstr("graph itself uses")));
  }
}

TEST(Placeholders, RefusesTensorsThatDoNotFit) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const Graph graph = accumulating(stream);
  const Tensor x = full(stream, {2}, 1), y = full(stream, {2}, 1);
  const auto refuses = [&](const std::vector<Tensor>& tensors, const char* cause) {
    EXPECT_THAT([&] { graph.replay(tensors); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses({}, "3 placeholders");
  refuses({x, y, empty(stream, {3})}, "bytes of f32[2]");
  refuses({x, y, empty_pinned(stream.device(), {2})}, "tensor 2");
  refuses({x, y, x}, "overlap");
  EXPECT_THAT([&] { capture_with_placeholders(stream, [&] { return std::vector{x}; }); },
              ThrowsMessage<Error>(HasSubstr("that the capture made")));
  EXPECT_THAT(to_vector<float>(stream, y), Each(1));
}

}  // namespace
}  // namespace tenon::testing
