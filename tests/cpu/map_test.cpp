// What the CPU's `map` promises beyond its schema: how exact its functions are, and that tiles and
// threads change no bit.
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "support/map_program.hpp"
#include "support/support.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace {

using testing::MapProgram;
using Op = MapProgram::Op;
using Limits = std::numeric_limits<float>;

constexpr auto in0 = MapProgram::input(0), in1 = MapProgram::input(1), in2 = MapProgram::input(2);

class CpuMap : public ::testing::Test {
 protected:
  std::vector<float> apply(Op op, const std::vector<float>& a, const std::vector<float>& b = {}) {
    const Shape shape{std::ssize(a)};
    const Tensor out = empty(stream, shape);
    MapProgram program;
    const auto result = program.add(op, in0, b.empty() ? 0 : in1);
    program.bind(stream,
                 {upload(stream, a, shape), b.empty() ? Tensor{} : upload(stream, b, shape)},
                 {result}, {out})();
    return to_vector<float>(stream, out);
  }

  // Of that shape, with the axes stored in any order, and some with gaps or, if allowed, repeats.
  Tensor scattered(const std::vector<std::int64_t>& shape, DType dtype, bool repeats) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::ranges::shuffle(order, random);
    std::vector<std::int64_t> strides(shape.size());
    std::int64_t span = 1;
    for (const std::size_t axis : order) {
      if (repeats && random() % 5 == 0) continue;
      if (random() % 6 == 0) ++span;
      strides[axis] = std::exchange(span, span * shape[axis]);
    }
    std::vector<std::int32_t> values(span + 1);
    for (std::int32_t& value : values) value = static_cast<std::int32_t>(random() % 100);
    return cast(stream, upload(stream, values, {span + 1}), dtype)
        .as_strided(Shape(shape), Shape(strides), 1);
  }

  // Read on the host, so that no kernel rearranges them.
  std::vector<double> values_of(const Tensor& tensor) {
    std::int64_t span = 1;
    for (int axis = 0; axis < tensor.rank(); ++axis)
      span += (tensor.extent(axis) - 1) * tensor.strides()[axis];
    const auto stored = to_vector<double>(stream, tensor.as_strided({span}, {1}, 1));
    std::vector<double> values(tensor.element_count());
    const Shape &shape = tensor.shape(), &strides = tensor.strides();
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      std::int64_t offset = 0, rest = i;
      for (auto axis = std::ssize(shape) - 1; axis >= 0; rest /= shape[axis--])
        offset += rest % shape[axis] * strides[axis];
      values[i] = stored[offset];
    }
    return values;
  }

  Stream stream = open_device("cpu:0").create_stream();
  std::mt19937 random{1};
};

std::vector<float> unusual_floats() {
  std::vector<float> values{Limits::quiet_NaN()};
  for (const float value :
       {0.F, Limits::denorm_min(), Limits::min(), 0.5F, 1.F, 2.F, 3.F, 88.72283F, 88.72284F, 103.9F,
        128.F, 149.F, 0x1p24F - 1, 1e10F, Limits::max(), Limits::infinity()}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

// In units of the last place. A zero must have the right sign, and an infinity or NaN be just that.
double error_of(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(actual) ? 0 : HUGE_VAL;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact)) return HUGE_VAL;
  if (std::isinf(rounded) || exact == 0) return actual == rounded ? 0 : HUGE_VAL;
  return std::fabs(actual - exact) / std::ldexp(1., std::max(std::ilogb(exact), -126) - 23);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

TEST_F(CpuMap, FunctionsAreExactToAFewUnitsEverywhere) {
  struct Function {
    Op op;
    double (*exact)(double);
    double units;
    // The further units by which a negative argument's own rounding moves the result.
    double (*sensitivity)(double) = [](double) { return 0.; };
  };
  const Function functions[]{
      {Op::exp, std::exp, 1.5},
      {Op::exp2, std::exp2, 1.5},
      {Op::expm1, std::expm1, 2.5},
      {Op::log, std::log, 1.5},
      {Op::log2, std::log2, 2.5},
      {Op::log1p, std::log1p, 2.5},
      {Op::sin, std::sin, 1},
      {Op::cos, std::cos, 1},
      {Op::tanh, std::tanh, 3},
      {Op::erf, std::erf, 3},
      {Op::sigmoid, sigmoid, 3},
      {Op::round, std::nearbyint, 0},
      {Op::floor, std::floor, 0},
      {Op::ceil, std::ceil, 0},
      {Op::trunc, std::trunc, 0},
      {Op::silu, [](double x) { return x * sigmoid(x); }, 4,
       [](double x) { return x < -87 ? -x : 0; }},
      {Op::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 10,
       [](double x) { return 2 * x * x; }},
      {Op::gelu_tanh,
       [](double x) {
         return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
       },
       4, [](double x) { return -x * (5 + x * x / 3); }}};
  std::vector<float> x = unusual_floats();
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 65521)
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  for (int i = 0; i < 65536; ++i)
    x.push_back(std::uniform_real_distribution<float>(-16, 16)(random));
  for (const auto& [op, exact, units, sensitivity] : functions) {
    const std::vector<float> y = apply(op, x);
    std::pair<double, float> worst;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double excused = x[i] < 0 && x[i] > -200 ? sensitivity(x[i]) : 0;
      worst = std::max(worst, {error_of(y[i], exact(x[i])) - excused, x[i]});
    }
    EXPECT_LE(worst.first, units) << hal::operators::map::facts_of(op).name << " of "
                                  << worst.second;
  }
}

TEST_F(CpuMap, PowersAreRoundedWellAndHaveTheSpecialCasesOfC) {
  std::vector<float> a, b;
  for (const float base : unusual_floats()) {
    for (const float exponent : unusual_floats()) a.push_back(base), b.push_back(exponent);
  }
  std::uniform_real_distribution<float> draw(-12, 12);
  for (int i = 0; i < 50000; ++i) {
    a.push_back(i % 3 == 0 ? draw(random) : std::exp(draw(random)));
    b.push_back(i % 2 == 0 ? draw(random) : std::round(draw(random)));
  }
  const std::vector<float> y = apply(Op::power, a, b);
  for (std::size_t i = 0; i < a.size(); ++i) {
    ASSERT_LE(error_of(y[i], std::pow(double{a[i]}, b[i])), 0.55) << a[i] << " to " << b[i];
  }
}

TEST_F(CpuMap, AProductIsRoundedBeforeItIsAdded) {
  const Tensor x = full(stream, {100}, 1 + 0x1p-12);
  MapProgram program;
  const auto result =
      program.add(Op::add, program.add(Op::multiply, in0, in0), program.constant(-1));
  program.bind(stream, {x}, {result}, {x})();
  EXPECT_THAT(to_vector<float>(stream, x), ::testing::Each(0x1p-11F));
}

TEST_F(CpuMap, AnElementsPositionChangesNoBit) {
  std::vector<float> x(5003);
  for (float& value : x) value = std::normal_distribution<float>(0, 4)(random);
  x[77] = 1e20F;
  for (const Op op : {Op::exp, Op::tanh, Op::erf, Op::gelu, Op::gelu_tanh, Op::sin, Op::atan}) {
    const std::vector<float> all = apply(op, x);
    for (const int first : {1, 13, 78, 4990}) {
      EXPECT_TRUE(std::ranges::equal(apply(op, {x.begin() + first, x.end()}),
                                     std::span(all).subspan(first)));
    }
  }
}

TEST_F(CpuMap, PhiloxGivesTheWordsOfRandomInAnyOrder) {
  constexpr std::int64_t n = 3001, seed = 0x123456789abc;
  const Tensor uniform = empty(stream, {n}), out = empty(stream, {n}, DType::i64);
  ops::fill_uniform(stream, ops::random_state(stream, seed), uniform, 0, 1);
  const std::vector<float> expected = to_vector<float>(stream, uniform);
  const Tensor seeds = full(stream, {1}, seed, DType::i64).expand({n}),
               counters = full(stream, {1}, 0, DType::i64).expand({n});
  std::vector<std::int64_t> elements(n);
  std::iota(elements.begin(), elements.end(), 0);
  for (int round = 0; round < 2; ++round, std::ranges::shuffle(elements, random)) {
    MapProgram program;
    const auto word = program.add(Op::philox, in0, in1, in2, TENON_I64);
    program.bind(stream, {seeds, counters, upload(stream, elements, {n})}, {word}, {out})();
    const auto words = to_vector<std::int64_t>(stream, out);
    for (std::int64_t i = 0; i < n; ++i)
      ASSERT_EQ(std::ldexp(words[i] >> 8, -24), expected[elements[i]]) << i;
  }
}

TEST_F(CpuMap, AnOutputThatPassesTheCachesIsWrittenExactlyToItsEnds) {
  constexpr std::int64_t n = (3 << 20) + 5, margin = 3;
  const Tensor whole = full(stream, {n + 2 * margin}, -1, DType::i64);
  MapProgram program;
  const auto place = program.add(Op::index, 0, 0, 0, TENON_I32);
  program.bind(stream, {}, {place}, {whole.slice(0, margin, margin + n)})();
  std::vector<std::int64_t> expected(n + 2 * margin, -1);
  std::iota(expected.begin() + margin, expected.end() - margin, 0);
  EXPECT_TRUE(to_vector<std::int64_t>(stream, whole) == expected);
}

TEST_F(CpuMap, EveryKindOfTileReachesTheRightElements) {
  const std::vector<std::int64_t> shapes[]{{},          {1300},       {70, 130},
                                           {700, 3},    {3, 700},     {9, 1, 600},
                                           {300, 2, 3}, {17, 40, 64}, {5, 6, 7, 2, 8}};
  const DType dtypes[]{DType::f32, DType::f32, DType::bf16, DType::f16,
                       DType::u8,  DType::i64, DType::f64};
  for (int round = 0; round < 180; ++round) {
    const std::vector<std::int64_t>& shape = shapes[round % std::size(shapes)];
    const auto draw = [&](bool repeats) {
      return scattered(shape, dtypes[random() % std::size(dtypes)], repeats);
    };
    const Tensor a = draw(false), b = draw(true), sum = draw(false),
                 copied = scattered(shape, b.dtype(), false);
    const std::vector<double> old_a = values_of(a), old_b = values_of(b);
    // `a` is overwritten by a value that is ready before the last use of `a`.
    MapProgram program;
    const auto raised = program.add(Op::add, in1, program.constant(1));
    const auto place = shape.empty() ? program.constant(0)
                                     : program.add(Op::index, shape.size() - 1, 0, 0, TENON_I32);
    const auto total = program.add(Op::add, program.add(Op::minimum, place, raised), in0);
    program.bind(stream, {a, b}, {raised, total}, {a, sum})();
    copy(stream, b, copied);
    std::vector<double> new_a, new_sum;
    for (std::size_t i = 0; i < old_a.size(); ++i) {
      new_a.push_back(old_b[i] + 1);
      new_sum.push_back(std::min<double>(shape.empty() ? 0 : i % shape.back(), new_a[i]) +
                        old_a[i]);
    }
    ASSERT_TRUE(values_of(a) == new_a && values_of(sum) == new_sum && values_of(copied) == old_b)
        << round;
  }
}

}  // namespace
}  // namespace tenon
