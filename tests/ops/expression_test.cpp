// Expressions: their dtypes, their outputs, what they cost and what they refuse.
#include "ops/math_fixture.hpp"
#include "tenon/graph.hpp"

namespace tenon::testing {
namespace {

using enum DType;

class Expressions : public MathTest {
 protected:
  std::string result(const Expr& value) const { return shown(ops::map(stream, value)); }
};
INSTANTIATE_TEST_SUITE_P(On, Expressions, each_quick_device(), device_label);
INSTANTIATE_TEST_SUITE_P(LongOn, Expressions, ::testing::Values("opencl"), device_label);

TEST_P(Expressions, PromoteEachPairOfDtypesAsPyTorchDoes) {
  std::istringstream table(Checkpoint(math_references()).metadata().at("promotions"));
  int pairs = 0;
  for (std::string a, b, with_axes, without; table >> a >> b >> with_axes >> without; ++pairs) {
    const Tensor left = empty(stream, {1}, parse_dtype(a));
    const Tensor right = empty(stream, {1}, parse_dtype(b));
    EXPECT_EQ(dtype_name((left + right).dtype()), with_axes) << a << ' ' << b;
    EXPECT_EQ(dtype_name((right.view({}) * left).dtype()), without) << a << ' ' << b;
  }
  EXPECT_EQ(pairs, 100);
  EXPECT_EQ((empty(stream, {1}, u16) + empty(stream, {1}, i8)).dtype(), i32);
  EXPECT_EQ((empty(stream, {1}, u32) + empty(stream, {1}, i32)).dtype(), i64);
}

TEST_P(Expressions, GiveNumbersTheTypeOfWhatTheyMeet) {
  const Tensor bytes = of(u8, {200, 3});
  EXPECT_EQ(result(bytes + 100), "u8[2] 44 103");
  EXPECT_EQ(result((bytes + 100) / 2), "f32[2] 22 51.5");
  EXPECT_EQ(result(bytes * 0.5), "f32[2] 100 1.5");
  EXPECT_EQ(result(~bytes), "u8[2] 55 252");
  EXPECT_EQ(result(bytes < 300), "bool[2] 1 1");
  EXPECT_EQ(result(of(i32, {1}) < (std::int64_t{1} << 40)), "bool[1] 1");
  EXPECT_EQ(result(of(boolean, {0, 1}) + 1), "i64[2] 1 2");
  EXPECT_EQ(result(of(f64, {0}) + 0.1), "f64[1] 0.10000000000000001");
  EXPECT_EQ(result(of(f64, {1}) * -Expr(0.1)), "f64[1] -0.10000000000000001");
  EXPECT_EQ(result(of(f64, {1}) * expr::sqrt(Expr(1.0) + 1)), "f64[1] 1.4142135623730951");
  EXPECT_EQ(result(of(f64, {1}) * ((Expr(1) + 1) * 0.1)), "f64[1] 0.20000000000000001");
  EXPECT_EQ(result(of(bf16, {0.1, 1}) == 0.1), "bool[2] 1 0");
  EXPECT_EQ(result(expr::floor(longs({7}))), "i64[1] 7");
  EXPECT_EQ(result(expr::select(bytes > 3, 1.5, -1)), "f32[2] 1.5 -1");
  EXPECT_EQ(shown(ops::map(stream, 0.1, empty(stream, {1}, f64))), "f64[1] 0.10000000000000001");
}

TEST_P(Expressions, BroadcastAndKnowTheirIndex) {
  const Tensor column = of(f32, {10, 20}).view({2, 1});
  EXPECT_EQ(result(column - of(i32, {1, 2, 3})), "f32[2, 3] 9 8 7 19 18 17");
  EXPECT_EQ(shown(ops::map(stream, expr::index(-1) >= expr::index(0), empty(stream, {2, 2}, i32))),
            "i32[2, 2] 1 1 0 1");
  EXPECT_EQ(result(empty(stream, {0, 3}) + 1), "f32[0, 3]");
}

TEST_P(Expressions, RunAsOneKernelThatOtherNumbersShare) {
  if (!GetParam().starts_with("cpu") && GetParam() != "npusim") GTEST_SKIP() << "it has no map";
  const Tensor x = of(f32, {1, 2});
  const auto line = [&](double scale, int offset) { return ops::map(stream, x * scale + offset); };
  line(2, 1);
  const auto compiles = device.statistic(Statistic::compiles);
  const auto commands = device.statistic(Statistic::commands);
  const Tensor y = line(0.5, -3);
  EXPECT_EQ(device.statistic(Statistic::compiles), compiles);
  EXPECT_EQ(device.statistic(Statistic::commands), commands + 1);
  EXPECT_EQ(shown(y), "f32[2] -2.5 -2");
}

TEST_P(Expressions, TellApartFormsThatDifferOnlyInTheirTensors) {
  const Tensor a = of(f32, {5}), b = of(f32, {3});
  EXPECT_EQ(result(a - a), "f32[1] 0");
  EXPECT_EQ(result(a - b), "f32[1] 2");
  EXPECT_EQ(result((a - b) * a), "f32[1] 10");
  EXPECT_EQ(result((a - b) * b), "f32[1] 6");
}

TEST_P(Expressions, ReadEverythingBeforeTheyWrite) {
  const Tensor x = of(i32, {1, 2, 3, 4});
  ops::map(stream, x.slice(0, 0, 3) * 10, x.slice(0, 1, 4));
  EXPECT_EQ(shown(x), "i32[4] 1 10 20 30");
  // Six outputs are more than one kernel has.
  for (const std::size_t count : {2, 6}) {
    std::vector<Tensor> ring;
    for (std::size_t i = 0; i < count; ++i) ring.push_back(of(f32, {static_cast<double>(i)}));
    std::vector<ops::Assignment> turn;
    for (std::size_t i = 0; i < count; ++i) turn.push_back({ring[i], ring[(i + 1) % count]});
    ops::map(stream, turn);
    for (std::size_t i = 0; i < count; ++i) EXPECT_EQ(values(ring[i])[0], (i + 1) % count);
  }
}

TEST_P(Expressions, AreSplitPastAKernelsLimitsAndShareTheirParts) {
  const Tensor x = longs({1});
  Expr sum = x;
  for (int i = 1; i <= 40; ++i) sum = sum + longs({i}) * i;
  for (int i = 0; i < 36; ++i) sum = sum + sum;
  ops::map(stream, sum, x);
  EXPECT_THAT(to_vector<std::int64_t>(stream, x), ElementsAre(std::int64_t{22141} << 36));
  EXPECT_THAT(thrown_by([&] {
                for (int i = 0; i < 1000; ++i) sum = -sum;
              }),
              HasSubstr("nested more than 1000 deep"));
}

TEST_P(Expressions, DivideIntegersAsPyTorchDoes) {
  const Tensor a = of(i32, {7, -7}), b = of(i32, {-2, 2});
  EXPECT_EQ(result(expr::floor_divide(a, b)), "i32[2] -4 -4");
  EXPECT_EQ(result(expr::trunc_divide(a, b)), "i32[2] -3 -3");
  EXPECT_EQ(result(expr::trunc_divide(a, 2.0)), "f32[2] 3 -3");
  EXPECT_EQ(result(a % b), "i32[2] -1 1");
  EXPECT_EQ(result(expr::fmod(a, 4)), "i32[2] 3 -3");
  EXPECT_EQ(result(a / 0), "f32[2] inf -inf");
}

TEST_P(Expressions, TakeAnIntegerDivisorOfZeroForBadData) {
  const Tensor a = of(i32, {7, 8}), b = of(u8, {1, 0});
  for (const Expr& value :
       {a % b, expr::floor_divide(a, b), expr::fmod(a, b), expr::trunc_divide(a, b)}) {
    EXPECT_THAT(error_of(ops::relu(stream, ops::map(stream, value * 0))),
                AllOf(StartsWith("map met bad data in row 1"), HasSubstr("divided by 0")));
  }
  EXPECT_THAT(thrown_by([&] { a % 0; }),
              StartsWith("remainder: an integer cannot be divided by 0"));
  EXPECT_EQ(result(a % expr::maximum(b, 3)), "i32[2] 1 2");
}

TEST_P(Expressions, ThatAreCheckedQuoteTheirRequirement) {
  const Tensor x = of(f32, {4, -1});
  EXPECT_EQ(result(expr::checked(2, x < 5, "it must be small")), "i64[2] 2 2");
  EXPECT_THAT(thrown_by([&] { result(expr::sqrt(expr::checked(x, x >= 0, "no root of it"))); }),
              ::testing::HasSubstr("no root of it"));
  const Tensor whole = longs({-1, 2});
  EXPECT_THAT(thrown_by([&] { result(expr::checked(whole, whole >= 0, "no sign") % longs({1})); }),
              ::testing::HasSubstr("no sign"));
  EXPECT_THAT(thrown_by([&] { result(expr::checked(whole, whole < 5, "small") % longs({0})); }),
              ::testing::HasSubstr("divided by 0"));
}

TEST_P(Expressions, AreReplayed) {
  const Tensor x = longs({10, 20}), divisor = longs({3});
  const Graph graph =
      capture(stream, [&] { ops::map(stream, expr::floor_divide(x, divisor) + 1, x); });
  graph.replay();
  graph.replay();
  EXPECT_EQ(shown(x), "i64[2] 2 3");
  fill(stream, divisor, 0);
  graph.replay();
  EXPECT_THAT(error_of(x), HasSubstr("divided by 0"));
}

TEST_P(Expressions, RefuseByName) {
  const Tensor x = of(f32, {1, 2}), three = of(i32, {1, 2, 3}), flag = of(boolean, {1});
  const std::pair<std::string, std::function<void()>> calls[]{
      {"add: the shapes do not broadcast (given f32[2] and i32[3])", [&] { x + three; }},
      {"bit_and: it takes no floats (given f32[2] and a number)", [&] { x & 1; }},
      {"negate: bool has no negative", [&] { -flag; }},
      {"an expression cannot hold u64[1]", [&] { empty(stream, {1}, u64) + 1; }},
      {"multiply: an operand is an empty Expr", [&] { x* Expr(); }},
      {"map: the result has shape [2]", [&] { ops::map(stream, x, empty(stream, {3})); }},
      {"map: the result is f32, which out cannot hold",
       [&] { ops::map(stream, three / 2, three); }},
      {"map: expr::index names axis 1", [&] { ops::map(stream, x + expr::index(1)); }},
      {"map: out is written", [&] { ops::map(stream, x, x.expand({2, 2})); }},
      {"map: two outputs cannot overlap", [&] { ops::map(stream, {{x, 1}, {x, 2}}); }},
      {"map: each out must have the first one's shape",
       [&] { ops::map(stream, {{x, 1}, {three, 2}}); }},
      {"map: an operand, f32[2], is pinned", [&] { ops::map(stream, download(stream, x)); }}};
  for (const auto& [start, call] : calls) EXPECT_THAT(thrown_by(call), StartsWith(start));
  if (GetParam() == "cpu") return;
  const Tensor far = full(open_device("cpu").create_stream(), {2}, 1);
  EXPECT_THAT(thrown_by([&] { ops::relu(stream, far); }),
              StartsWith("relu: x, f32[2], is on cpu:0"));
}

}  // namespace
}  // namespace tenon::testing
