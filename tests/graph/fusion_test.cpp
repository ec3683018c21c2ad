// Merging elementwise commands. tests/ops holds fused programs against a plain reference too.
#include "support/devices.hpp"
#include "tenon/graph.hpp"
#include "tenon/host_step.hpp"
#include "tenon/math.hpp"
#include "tenon/ops.hpp"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

std::uint64_t launches_of(const Simulator& sim, const Graph& graph) {
  const std::uint64_t before = sim.count(NPUSIM_LAUNCHES);
  graph.replay();
  return sim.count(NPUSIM_LAUNCHES) - before;
}

// Without native graphs, the simulator counts each kernel.
constexpr const char* counting = "generation=1";

TEST(Fusion, MergesOnRequestAndDropsTheTemporaries) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  const Tensor x = random_tensor(stream, {4, 8}, 1), row = random_tensor(stream, {8}, 2);
  Tensor y;
  const auto body = [&] {
    const Tensor gated = ops::multiply(stream, ops::silu(stream, x), row);
    y = ops::affine(stream, cast(stream, gated, DType::bf16), 3, 1);
  };
  body();
  const std::vector<float> eager = to_vector<float>(stream, cast(stream, y, DType::f32));
  for (const Fusion fusion : {Fusion::none, Fusion::maps}) {
    const Graph graph = capture(stream, body, fusion);
    EXPECT_EQ(launches_of(sim, graph), fusion == Fusion::maps ? 1U : 4U);
    EXPECT_EQ(graph.scratch_bytes() == 0, fusion == Fusion::maps);
    EXPECT_EQ(to_vector<float>(stream, cast(stream, y, DType::f32)), eager);
  }
}

TEST(Fusion, StoresWhatALaterCommandUpdatesInPlace) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2}, {2}), out = full(stream, {2}, 0);
  const auto body = [&] {
    host_step(stream, "pass on", {}, {ops::add(stream, x, x), out},
              [](const Stream& on, auto, auto writes) { copy(on, writes[0], writes[1]); });
  };
  capture(stream, body, Fusion::maps).replay();
  EXPECT_THAT(to_vector<float>(stream, out), ElementsAre(2, 4));
}

TEST(Fusion, StoresWhatTheProgramOrALaterCommandReads) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2}, {1, 2});
  Tensor kept, product;
  const Capture capturing = begin_capture(stream);
  {
    kept = ops::add(stream, x, x);
    const Tensor middle = ops::add(stream, kept, x);
    product = ops::linear(stream, middle, ops::add(stream, middle, x));
  }
  EXPECT_EQ(launches_of(sim, capturing.end(Fusion::maps)), 2U);
  EXPECT_THAT(to_vector<float>(stream, kept), ElementsAre(2, 4));
  EXPECT_THAT(to_vector<float>(stream, product), ElementsAre(60));
}

TEST(Fusion, DropsWhatNothingReads) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2}, {1, 2});
  Tensor product;
  const auto body = [&] {
    const Tensor twice = ops::add(stream, x, x);
    product = ops::linear(stream, twice, x);
    ops::add(stream, ops::add(stream, product, product), twice);
  };
  EXPECT_EQ(launches_of(sim, capture(stream, body, Fusion::maps)), 2U);
  EXPECT_THAT(to_vector<float>(stream, product), ElementsAre(10));
  const auto idle = [&] { ops::add(stream, x, x); };
  EXPECT_EQ(launches_of(sim, capture(stream, idle, Fusion::maps)), 0U);
}

TEST(Fusion, FindsChainsThatOtherCommandsInterrupt) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  const Tensor a = upload(stream, std::vector<float>{1, 2}, {1, 2});
  const Tensor b = upload(stream, std::vector<float>{1, 2, 3}, {3});
  Tensor product;
  const auto body = [&] {
    const Tensor twice_a = ops::add(stream, a, a), twice_b = ops::add(stream, b, b);
    product = ops::linear(stream, a, a);  // of the old values
    copy(stream, ops::multiply(stream, twice_a.view({2}), a.view({2})), a);
    copy(stream, ops::multiply(stream, twice_b, b), b);
  };
  EXPECT_EQ(launches_of(sim, capture(stream, body, Fusion::maps)), 3U);
  EXPECT_THAT(to_vector<float>(stream, product), ElementsAre(5));
  EXPECT_THAT(to_vector<float>(stream, a), ElementsAre(2, 8));
  EXPECT_THAT(to_vector<float>(stream, b), ElementsAre(2, 8, 18));
}

TEST(Fusion, LeavesWhatThePluginWouldNotTakeWhole) {
  Simulator sim(std::string(counting) + ",one_node_maps=1");
  const Stream stream = sim.create_stream();
  const Tensor x = upload(stream, std::vector<float>{1, 2}, {2});
  const auto body = [&] { ops::multiply(stream, ops::add(stream, x, x), x, x); };
  EXPECT_EQ(launches_of(sim, capture(stream, body, Fusion::maps)), 2U);
  EXPECT_THAT(to_vector<float>(stream, x), ElementsAre(2, 8));
}

// Exact operators, on views that repeat, cross and overlap each other.
void queue_random_program(const Stream& stream, std::vector<Tensor> tensors, unsigned seed) {
  std::mt19937 random(seed);
  const auto view = [&](bool written) {
    const Tensor& all = tensors[random() % tensors.size()];
    const std::int64_t first = all.extent(0) > 3 && random() % 4 == 0 ? 1 : 0;
    const Tensor square = all.slice(0, first, first + 3);
    if (random() % 8 == 0) return square.transpose(0, 1);
    return !written && random() % 8 == 0 ? square.select(0, 1) : square;
  };
  for (int step = 0; step < 60; ++step) {
    const bool is_new = random() % 2 == 0;
    const Tensor out =
        is_new ? empty(stream, {3, 3}, random() % 3 == 0 ? DType::bf16 : DType::f32) : view(true);
    const Tensor a = view(false), b = view(false);
    const auto kind = random() % 6;
    if (kind == 0) ops::subtract(stream, a, b, out);
    if (kind == 1) ops::maximum(stream, a, b, out);
    if (kind == 2) ops::affine(stream, a, -0.5, step, out);
    if (kind == 3) copy(stream, a, out);
    if (kind == 4) fill(stream, out, step / 7.0);
    if (kind == 5) copy(stream, ops::sum(stream, a, ops::Axes(0)), out);  // which cannot merge
    if (is_new) tensors.push_back(out);
  }
}

TEST(Fusion, RandomProgramsGiveTheEagerValues) {
  Simulator sim(counting);
  const Stream stream = sim.create_stream();
  std::uint64_t launches[2]{};
  for (unsigned seed = 0; seed < 25; ++seed) {
    std::vector<float> results[2];
    for (const Fusion fusion : {Fusion::none, Fusion::maps}) {
      const Tensor all = random_tensor(stream, {4, 4, 3}, seed);
      const std::vector tensors{all.select(0, 0), all.select(0, 1), all.select(0, 2),
                                all.select(0, 3)};
      const Graph graph =
          capture(stream, [&] { queue_random_program(stream, tensors, seed); }, fusion);
      launches[static_cast<int>(fusion)] += launches_of(sim, graph);
      results[static_cast<int>(fusion)] = to_vector<float>(stream, all);
    }
    ASSERT_EQ(results[1], results[0]) << "seed " << seed;
  }
  EXPECT_LT(launches[1], launches[0] * 3 / 4);
}

}  // namespace
}  // namespace tenon::testing
