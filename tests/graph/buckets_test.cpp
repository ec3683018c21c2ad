#include "tenon/buckets.hpp"

#include <cmath>

#include "graph/fixtures.hpp"

namespace tenon::testing {
namespace {

TEST(Buckets, LinearOnesDoubleThenStepAndEndWithTheMost) {
  EXPECT_THAT(Buckets::linear(1, 32, 100).sizes(), ElementsAre(1, 2, 4, 8, 16, 32, 64, 96, 100));
  EXPECT_THAT(Buckets::linear(3, 16, 32).sizes(), ElementsAre(3, 6, 12, 16, 32));
  EXPECT_THAT(Buckets::linear(40, 32, 100).sizes(), ElementsAre(40, 64, 96, 100));
  EXPECT_THAT(Buckets::linear(5, 8, 5).sizes(), ElementsAre(5));
  EXPECT_EQ(Buckets::linear(1, INT64_MAX, INT64_MAX).sizes().size(), 64U);
}

TEST(Buckets, ASizeGetsTheSmallestThatFitsOrStaysAsItIs) {
  const Buckets buckets({16, 4, 8, 4});
  EXPECT_THAT(buckets.sizes(), ElementsAre(4, 8, 16));
  EXPECT_EQ(buckets.fit(0), 4);
  EXPECT_EQ(buckets.fit(8), 8);
  EXPECT_EQ(buckets.fit(9), 16);
  EXPECT_EQ(buckets.fit(17), 17);
  EXPECT_EQ(Buckets().fit(5), 5);
}

TEST(Buckets, AreReadFromText) {
  EXPECT_THAT(Buckets::parse("2:4:10").sizes(), ElementsAre(2, 4, 8, 10));
  EXPECT_THAT(Buckets::parse("1, 16,4").sizes(), ElementsAre(1, 4, 16));
  EXPECT_TRUE(Buckets::parse("off").sizes().empty());
  for (const char* bad :
       {"", "1,", "1:2", "a", "1.5", "0,1", "1:0:4", "8:1:4", "1:1:99999999999"}) {
    EXPECT_THAT(thrown_by([&] { Buckets::parse(bad); }), HasSubstr("bucket")) << bad;
  }
}

TEST(Buckets, WarmUpBeginsWithTheLargest) {
  std::vector<std::int64_t> order;
  warm_up("rows", Buckets({1, 4, 2}), [&](std::int64_t size) { order.push_back(size); });
  EXPECT_THAT(order, ElementsAre(4, 2, 1));
}

using Padding = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Padding, each_device(), device_label);

TEST_P(Padding, GrowsAnyAxis) {
  const Tensor x = upload(stream, std::vector<float>{1, 2, 3, 4}, {2, 2});
  EXPECT_THAT(values(pad(stream, x, 0, 3, -1)), ElementsAre(1, 2, 3, 4, -1, -1));
  EXPECT_THAT(values(pad(stream, x, -1, 3)), ElementsAre(1, 2, 0, 3, 4, 0));
  EXPECT_THAT(values(pad(stream, x.transpose(0, 1), 1, 3)), ElementsAre(1, 3, 0, 2, 4, 0));
  EXPECT_THAT(values(pad(stream, download(stream, x), 1, 3)), ElementsAre(1, 2, 0, 3, 4, 0));
  EXPECT_THAT(values(pad(stream, x.slice(0, 0, 0), 0, 1, 7)), ElementsAre(7, 7));
  EXPECT_THAT(thrown_by([&] { pad(stream, x, 0, 1); }), HasSubstr("already longer than 1"));
  EXPECT_THAT(values(padding_mask(stream, {0, 2}, 3)), ElementsAre(0, 0, 0, 1, 1, 0));
  EXPECT_THAT(thrown_by([&] { padding_mask(stream, {4}, 3); }), HasSubstr("row 0 has length 4"));
}

TEST_P(Padding, RowsOfNanLeaveNoTraceInTheNextCallsOutputsLossOrGradient) {
  const Tensor weight = random_tensor(stream, {3, 6}, 1);
  const Tensor zero = full(stream, {}, 0);
  // The loss is half the sum of the squared outputs.
  const auto step = [&](const std::vector<Tensor>& in) {
    const Tensor x = ops::select(stream, in[1].view({-1, 1}), in[0], zero);
    const Tensor y = ops::linear(stream, x, weight);
    return std::vector{y, ops::affine(stream, ops::sum_of_squares(stream, y.view({-1}), 0), 0.5),
                       ops::matmul(stream, y.transpose(0, 1), x)};
  };
  const GraphCache cache(stream, step);
  const auto poisoned = cache({full(stream, {8, 6}, NAN), padding_mask(stream, {8}, 8)});
  ASSERT_TRUE(std::isnan(values(poisoned[1])[0]));

  const Tensor x = random_tensor(stream, {5, 6}, 2);
  const auto padded = cache({pad(stream, x, 0, 8, NAN), padding_mask(stream, {5}, 8)});
  const auto plain = step({x, padding_mask(stream, {5}, 5)});
  EXPECT_EQ(cache.graphs().size(), 1U);
  const auto near = [&](const Tensor& reference) {
    return ::testing::Pointwise(::testing::FloatNear(1e-5F), values(reference));
  };
  EXPECT_THAT(values(padded[0].slice(0, 0, 5)), near(plain[0]));
  EXPECT_THAT(values(padded[1]), near(plain[1]));
  EXPECT_THAT(values(padded[2]), near(plain[2]));
}

TEST(WarmUp, LeavesNothingToCompileForAnySize) {
  for (const int axis : {0, 1}) {
    Simulator sim;
    const Stream stream = sim.create_stream();
    const GraphCache cache(stream, [&](const std::vector<Tensor>& in) {
      return std::vector{ops::softmax(stream, ops::gelu(stream, in[0]))};
    });
    const Buckets buckets = Buckets::linear(1, 8, 20);
    const auto padded = [&](std::int64_t size) {
      const Tensor x = random_tensor(stream, axis == 0 ? Shape{size, 3} : Shape{3, size}, 1);
      return std::vector{pad(stream, x, axis, buckets.fit(size))};
    };
    warm_up("sizes", buckets, [&](std::int64_t size) { cache.prepare(padded(size)); });
    cache.seal();
    sim.device().end_warmup();
    for (std::int64_t size = 1; size <= 20; ++size) cache(padded(size));
    EXPECT_EQ(sim.device().statistic(Statistic::compiles_after_warmup), 0U);
    EXPECT_EQ(sim.device().statistic(Statistic::graph_replays), 20U);
    EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 0U);

    EXPECT_EQ(cache(padded(21))[0].extent(axis), 21);
    EXPECT_EQ(sim.device().statistic(Statistic::eager_runs), 1U);
    EXPECT_GT(sim.device().statistic(Statistic::compiles_after_warmup), 0U);
  }
}

}  // namespace
}  // namespace tenon::testing
