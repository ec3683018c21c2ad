#include <thread>

#include "graph/fixtures.hpp"
#include "tenon/host_step.hpp"

namespace tenon::testing {
namespace {

// 6 x, by way of two temporaries of the argument's size.
GraphCache sixfold(const Stream& stream) {
  return {stream, [=](const std::vector<Tensor>& in) {
            const Tensor twice = ops::affine(stream, in[0], 2);
            return std::vector{ops::add(stream, twice, ops::affine(stream, in[0], 4))};
          }};
}

using Cache = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Cache, each_device(), device_label);

TEST_P(Cache, AResultIsNotChangedByTheNextCall) {
  const GraphCache cache = sixfold(stream);
  const Tensor first = cache({full(stream, {4}, 1)})[0];
  const Tensor second = cache({download(stream, full(stream, {4}, 2))})[0];
  EXPECT_THAT(values(first), Each(6));
  EXPECT_THAT(values(second), Each(12));
  EXPECT_EQ(cache.graphs().size(), 1U);
}

TEST_P(Cache, ShapesStridesAndDtypesAreAllInTheKey) {
  const GraphCache cache = sixfold(stream);
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(values(cache({x})[0]), ElementsAre(6, 12, 18, 24));
    EXPECT_THAT(values(cache({x.transpose(0, 1)})[0]), ElementsAre(6, 18, 12, 24));
    EXPECT_THAT(values(cache({x.select(0, 1).expand({2, 2})})[0]), ElementsAre(18, 24, 18, 24));
    EXPECT_EQ(cache({x.view({4})})[0].shape(), Shape{4});
    EXPECT_EQ(cache({cast(stream, x, DType::bf16)})[0].dtype(), DType::bf16);
    EXPECT_EQ(cache.graphs().size(), 5U);
  }
}

TEST_P(Cache, BoundTensorsAreUsedInPlaceWithOrWithoutGraphs) {
  for (const std::size_t limit : {8, 0}) {
    const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
      ops::add(stream, in[2], ops::affine(stream, in[0], 2), in[2]);
      return std::vector{in[1], in[2]};
    });
    cache.set_graph_limit(limit);
    const Tensor one = full(stream, {2}, 1), totals = full(stream, {2, 2}, 0);
    cache.prepare({one, {}}, {totals.select(0, 0)});
    const auto results = cache({one, {}}, {totals.select(0, 0)});
    cache({one, {}}, {totals.select(0, 0)});
    cache({one, {}}, {totals.select(0, 1)});
    EXPECT_FALSE(results[0]);
    EXPECT_THAT(values(results[1]), Each(2));
    EXPECT_THAT(values(totals), ElementsAre(4, 4, 2, 2));
    EXPECT_THAT(values(one), Each(1));
    EXPECT_EQ(cache.graphs().size(), limit == 0 ? 0U : 2U);
  }
}

TEST_P(Cache, CalledInsideACaptureItBecomesPartOfThatGraph) {
  const GraphCache inner = sixfold(stream);
  const GraphCache outer(stream, [&](const std::vector<Tensor>& in) { return inner(inner(in)); });
  EXPECT_THAT(values(outer({full(stream, {4}, 1)})[0]), Each(36));
  EXPECT_THAT(values(outer({full(stream, {4}, 2)})[0]), Each(72));
  EXPECT_TRUE(inner.graphs().empty());
}

TEST(CacheLimits, TheLeastRecentlyUsedGraphIsEvicted) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const GraphCache cache = sixfold(stream);
  cache.set_graph_limit(2);
  for (const std::int64_t size : {1, 2, 1, 3, 1}) cache({full(stream, {size}, 1)});
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 3U);
  EXPECT_THAT(to_vector<float>(stream, cache({full(stream, {2}, 1)})[0]), Each(6));
  EXPECT_EQ(sim.count(NPUSIM_GRAPH_BUILDS), 4U);
  EXPECT_EQ(sim.device().statistic(Statistic::graph_evictions), 2U);
  EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 0U);
}

TEST(CacheLimits, BytesStayUnderTheLimitAndWhatCannotFitRunsEagerly) {
  Simulator sim;
  const Stream stream = sim.create_stream();
  const GraphCache cache = sixfold(stream);
  cache.set_byte_limit(100'000);
  for (std::int64_t size = 3000; size < 3008; ++size) {
    cache({full(stream, {size}, 1)});
    EXPECT_LE(cache.byte_count(), 100'000U);
  }
  const std::size_t held = cache.graphs().size();
  EXPECT_GE(held, 2U);
  EXPECT_EQ(sim.device().statistic(Statistic::graph_evictions), 8 - held);

  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(to_vector<float>(stream, cache({full(stream, {9000}, 1)})[0]), Each(6));
  }
  EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 2U);
  EXPECT_EQ(cache.graphs().size(), held);
  cache.set_byte_limit(0);
  EXPECT_EQ(sim.device().statistic(Statistic::live_bytes), 0U);
}

TEST(CacheLimits, AFullDeviceEvicts) {
  Simulator sim("memory=16MiB");
  const Stream stream = sim.create_stream();
  const GraphCache cache = sixfold(stream);
  for (std::int64_t size = 300'000; size < 300'012; ++size) {
    const Tensor result = cache({full(stream, {size}, 1)})[0];
    EXPECT_THAT(to_vector<float>(stream, result.slice(0, size - 4, size)), Each(6));
  }
  EXPECT_GT(sim.device().statistic(Statistic::graph_evictions), 0U);
}

TEST(CacheLimits, GraphsGiveWayToTheStagingOfArgumentsAndHostSteps) {
  for (const bool in_host_step : {false, true}) {
    const Simulator sim("divisible=0");
    sim.device().set_memory_limit(8 << 20);
    const Stream stream = sim.device().create_stream();
    const Tensor far = empty(open_device("cpu").create_stream(), {512, 1024});
    const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
      if (in_host_step) copy(stream, in[0].transpose(0, 1), far.slice(1, 0, in[0].extent(0)));
      return std::vector{ops::sum(stream, in[0], 1)};
    });
    for (std::int64_t size = 500; size < 512; ++size) {
      const Tensor dense = empty_pinned(sim.device(), {size, 512});
      EXPECT_NO_THROW(cache({in_host_step ? dense : dense.transpose(0, 1)}));
    }
    EXPECT_GT(sim.device().statistic(Statistic::graph_evictions), 0U);
  }
}

TEST(CacheLimits, AGraphComesBackWhenThereIsRoomAgain) {
  Simulator sim("memory=18MiB");
  const Stream stream = sim.create_stream();
  const GraphCache cache = sixfold(stream);
  const Tensor x = full(stream, {9 << 16}, 1);
  Tensor ballast = empty(stream, {19 << 16});
  for (int call = 0; call < 5; ++call) cache({x});
  ASSERT_TRUE(cache.graphs().empty());
  ballast = {};
  EXPECT_THAT(to_vector<float>(stream, cache({x})[0].slice(0, 0, 4)), Each(6));
  EXPECT_EQ(sim.device().statistic(Statistic::graph_replays), 1U);
}

TEST(CacheLimits, ACallThatFindsNoRoomHasDoneNothing) {
  for (const bool far_is_full : {false, true}) {
    Simulator near("divisible=0"), far("divisible=0", 1);
    const Stream stream = near.create_stream(), there = far.create_stream();
    const Tensor count = full(stream, {1}, 0), large = full(stream, {256, 512}, 1);
    const Tensor target = empty(there, {256, 512});
    const auto work = [&] {
      ops::affine(stream, count, 1, 1, count);
      copy(stream, large.transpose(0, 1), target.transpose(0, 1));
    };
    const GraphCache cache(stream, [&](const std::vector<Tensor>&) {
      work();
      return std::vector<Tensor>{};
    });
    const Graph graph = far_is_full ? capture(stream, work) : Graph{};
    const Device& limited = (far_is_full ? far : near).device();
    limited.set_memory_limit(limited.statistic(Statistic::live_bytes) + 4096);
    EXPECT_THAT(thrown_by([&] { cache({}); }), HasSubstr("out of memory"));
    if (graph) {
      EXPECT_THAT(thrown_by([&] { graph.replay(); }), HasSubstr("out of memory"));
    }
    limited.set_memory_limit(0);
    cache({});
    EXPECT_THAT(to_vector<float>(stream, count), ElementsAre(1));
    EXPECT_EQ(cache.graphs().size(), 1U);
  }
}

TEST(CacheLimits, NoOtherThreadCanTakeTheRoomOfACallThatHasBegun) {
  for (const std::uint64_t byte_limit : {UINT64_MAX, std::uint64_t{0}}) {
    Simulator near("divisible=0"), far("divisible=0", 1);
    const Stream stream = near.create_stream(), there = far.create_stream();
    const Tensor target = empty(there, {256, 512});
    const auto allocations = [&] {
      return near.count(NPUSIM_ALLOCATIONS) + far.count(NPUSIM_ALLOCATIONS);
    };
    std::uint64_t allocated = 0;
    // All that is not held, pinned memory too, goes back to the driver.
    const auto take_all = [&] {
      for (const Device& device : {near.device(), far.device()}) {
        device.trim();
        device.set_memory_limit(1);
      }
      allocated = allocations();
    };
    const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
      host_step(stream, "pause", {}, {}, [&](auto&&...) { std::thread(take_all).join(); });
      const Tensor large = ops::affine(stream, in[0].expand({512, 256}), 2);
      copy(stream, large, target.transpose(0, 1));
      return std::vector{ops::sum(stream, large, 0)};
    });
    cache.set_byte_limit(byte_limit);
    const Tensor sums = cache({full(stream, {1}, 1)})[0];
    EXPECT_EQ(allocations(), allocated);
    EXPECT_THAT(to_vector<float>(stream, sums), Each(1024));
    EXPECT_THAT(to_vector<float>(there, target), Each(2));
  }
}

TEST(CacheLimits, AGraphThatNeverFitsDoesNotKeepEmptyingTheCache) {
  Simulator sim("memory=18MiB");
  const Stream stream = sim.create_stream();
  const GraphCache cache = sixfold(stream);
  // Eagerly the argument and four tensors like it are live at once; with a graph, five.
  const Tensor small = full(stream, {4}, 1), large = full(stream, {13 << 16}, 1);
  for (int round = 0; round < 3; ++round) {
    cache({small});
    EXPECT_THAT(to_vector<float>(stream, cache({large})[0].slice(0, 0, 4)), Each(6));
    EXPECT_EQ(cache.graphs().size(), round == 0 ? 0U : 1U);
  }
  EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 3U);
}

TEST(CacheLimits, SixteenBucketsInEitherOrderNeedAboutTheLargestOnesScratch) {
  for (const bool ascending : {true, false}) {
    Simulator sim;
    const Stream stream = sim.create_stream();
    const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
      const Tensor wide = ops::exp(stream, in[0].expand({in[0].extent(0), 16384}));
      return std::vector{ops::sum(stream, ops::softmax(stream, wide), 1)};
    });
    for (std::int64_t i = 1; i <= 16; ++i) {
      cache.prepare({full(stream, {ascending ? i : 17 - i, 1}, 0)});
    }
    std::uint64_t largest = 0;
    for (const Graph& graph : cache.graphs()) largest = std::max(largest, graph.scratch_bytes());
    EXPECT_GE(largest, 2 * 16 * 16384 * sizeof(float));
    EXPECT_LE(sim.device().statistic(Statistic::peak_live_bytes), largest * 1.05);
    for (const std::int64_t rows : {1, 16, 7}) {
      EXPECT_THAT(to_vector<float>(stream, cache({full(stream, {rows, 1}, 0)})[0]), Each(1));
    }
  }
}

}  // namespace
}  // namespace tenon::testing
