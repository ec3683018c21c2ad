// The everyday functions against PyTorch, and the dtypes that the older ones take beside floats.
#include "ops/math_fixture.hpp"
#include "tenon/convolution.hpp"
#include "tenon/fused_head.hpp"
#include "tenon/training.hpp"

namespace tenon::testing {
namespace {

using enum DType;
using ops::Axes;

class Math : public MathTest {
 protected:
  void SetUp() override {
    MathTest::SetUp();
    if (IsSkipped()) return;
    data = load(stream, math_references());
    x = data.at("x");
    whole = data.at("whole");
  }

  void expect(const std::string& name, const Tensor& actual) const {
    const Tensor& expected = data.at(name);
    EXPECT_EQ(dtype_name(actual.dtype()), dtype_name(expected.dtype())) << name;
    EXPECT_EQ(to_string(actual.shape()), to_string(expected.shape())) << name;
    EXPECT_LT(relative_error(values(actual), values(expected)), 1e-5) << name;
  }
  void expect(const std::string& name, const ops::Picked& actual) const {
    expect(name + ".values", actual.values);
    expect(name + ".indices", actual.indices);
  }

  NamedTensors data;
  Tensor x, whole;
};
INSTANTIATE_TEST_SUITE_P(On, Math, each_quick_device(), device_label);
INSTANTIATE_TEST_SUITE_P(LongOn, Math, ::testing::Values("opencl"), device_label);

TEST_P(Math, Activations) {
  for (const auto& [prefix, input] : {std::pair{std::string(), x}, {"whole.", whole}}) {
    expect(prefix + "relu", ops::relu(stream, input));
    expect(prefix + "tanh", ops::tanh(stream, input));
    expect(prefix + "sigmoid", ops::sigmoid(stream, input));
  }
  expect("clamp", ops::clamp(stream, x, -0.5, full(stream, {4}, 0.25)));
  EXPECT_TRUE(std::isnan(values(ops::relu(stream, of(bf16, {NAN})))[0]));
}

TEST_P(Math, Reductions) {
  expect("mean", ops::mean(stream, x, {0, -1}));
  expect("variance", ops::variance(stream, x, Axes(1, 2).kept()));
  expect("biased", ops::mean_and_variance(stream, x, 0, 0).variance);
  expect("whole.sum", ops::sum(stream, whole, {0, 2}));
  expect("whole.product", ops::product(stream, whole, 0));
  expect("whole.min", ops::min(stream, whole, {0, 1}));
  expect("whole.max", ops::max(stream, whole, -2));
  expect("whole.argmin", ops::argmin(stream, whole, Axes::all()));
  expect("whole.argmax", ops::argmax(stream, whole, Axes(1).kept()));
  expect("mean", ops::mean(stream, x, {0, 2}, empty(stream, {6}).slice(0, 0, 6, 2)));
}

TEST_P(Math, OrderingAndRunningResults) {
  expect("sort", ops::sort(stream, whole, 1, true));
  expect("top_k", ops::top_k(stream, x, 2));
  expect("bottom_k", ops::top_k(stream, x, 1, 0, false));
  expect("cummin", ops::cummin(stream, whole, 1));
  expect("cummax", ops::cummax(stream, whole, -1));
  expect("cumsum", ops::cumsum(stream, whole, -1));
  expect("cumprod", ops::cumprod(stream, x, 1));
  expect("logcumsumexp", ops::logcumsumexp(stream, x, 0));
}

TEST_P(Math, TakingAndPutting) {
  const Tensor taken = ops::take(stream, x, -2, data.at("index"));
  expect("take", taken);
  ops::put(stream, x, 1, data.at("index"), taken, ops::Combine::add);
  expect("put", x);
  const Tensor table = ops::arange(stream, 4).view({2, 2});
  EXPECT_EQ(shown(ops::take(stream, table, 1, longs({1}).view({1, 1}))), "i64[2, 1] 1 3");
  ops::put(stream, table, 0, longs({1}).view({1, 1}), of(i32, {9}));
  EXPECT_EQ(shown(table), "i64[2, 2] 0 1 9 9");
  ops::put(stream, table, 0, longs({INT64_MIN}).view({1, 1}), longs({5}));
  EXPECT_THAT(error_of(table), StartsWith("put met an index out of range"));
}

TEST_P(Math, JoiningCountingAndPermuting) {
  expect("concat", ops::concat(stream, {whole, x, whole.slice(1, 0, 1)}, -2));
  const Tensor row = ops::arange(stream, 3, i32);
  ops::concat(stream, {row.slice(0, 1, 3), row.slice(0, 0, 1)}, 0, row);
  EXPECT_EQ(shown(row), "i32[3] 1 2 0");
  EXPECT_EQ(shown(ops::arange(stream, 5, -2, -3)), "i64[3] 5 2 -1");
  EXPECT_EQ(shown(ops::arange(stream, 0, 0.6, 0.25, f16)), "f16[3] 0 0.25 0.5");
  EXPECT_EQ(shown(ops::arange(stream, 0)), "i64[0]");
  EXPECT_EQ(shown(ops::arange(stream, 6).view({1, 2, 3}).permute({-1, 0, 1})),
            "i64[3, 1, 2] 0 3 1 4 2 5");
}

TEST_P(Math, ConvolutionAndPooling) {
  for (const std::size_t rank : {1, 2, 3}) {
    const std::string name = "conv" + std::to_string(rank) + ".";
    const auto first = [&](const Shape& all) { return Shape(std::span(all.data(), rank)); };
    const Tensor image = data.at(name + "x"), weight = data.at(name + "weight");
    const Tensor bias = data.at(name + "bias");
    auto options = ops::ConvolutionOptions().stride(first({2, 1, 3})).padding({1}).groups(2);
    options.dilation(first({1, 2, 1}));
    const Tensor out = ops::convolution(stream, image, weight, bias, options);
    expect(name + "out", out);
    expect(name + "grad_x",
           ops::convolution_backward_input(stream, out, weight, image.shape(), options));
    expect(name + "grad_weight",
           ops::convolution_backward_weight(stream, image, out, weight.shape(), options));
    options.output_padding(first({1, 0, 0}));
    expect(name + "transposed",
           ops::transposed_convolution(stream, out, weight, bias.slice(0, 0, 4), options));
    expect(name + "max", ops::max_pool(stream, image, first({3, 2, 2}), {2}, {1}));
    expect(name + "average", ops::average_pool(stream, image, first({3, 2, 2}), {}, {1}));
  }
  EXPECT_EQ(shown(ops::max_pool(stream, longs({-5, -7, -9}), {2}, {}, {1})), "i64[2] -5 -7");
}

TEST_P(Math, BatchNorm) {
  const Tensor mean = data.at("norm.mean"), variance = data.at("norm.variance");
  expect("norm.out", ops::batch_norm(stream, x, mean, variance, data.at("norm.weight"),
                                     data.at("norm.bias"), 0.01));
}

TEST_P(Math, AttentionWithMasksAndValuesOfAnotherWidth) {
  for (const std::string name : {"seen.", "biased."}) {
    const Tensor query = data.at(name + "query"), key = data.at(name + "key");
    const Tensor value = data.at(name + "value"), sums = empty(stream, {2, 2, 3});
    const auto options = ops::AttentionOptions().mask(data.at(name + "mask"));
    const Tensor out = ops::attention(stream, query, key, value, options, sums);
    expect(name + "out", out);
    const std::array grads{clone(stream, query), clone(stream, key), clone(stream, value)};
    ops::attention_backward(stream, query, key, value, out, sums, out, grads[0], grads[1], grads[2],
                            options);
    expect(name + "grad_query", grads[0]);
    expect(name + "grad_key", grads[1]);
    expect(name + "grad_value", grads[2]);
  }
}

TEST_P(Math, AttentionHasTheGradientOfARowThatTheLeastFloatMasksWholly) {
  const Tensor query = full(stream, {1, 1, 1, 1}, 1), key = full(stream, {1, 4, 1, 1}, 1);
  const Tensor sums = empty(stream, {1, 1, 1});
  const auto options =
      ops::AttentionOptions().mask(full(stream, {4}, std::numeric_limits<float>::lowest()));
  const Tensor out = ops::attention(stream, query, key, key, options, sums);
  const std::array grads{clone(stream, query), clone(stream, key), clone(stream, key)};
  ops::attention_backward(stream, query, key, key, out, sums, query, grads[0], grads[1], grads[2],
                          options);
  EXPECT_EQ(shown(grads[2].view({4})), "f32[4] 0.25 0.25 0.25 0.25");
}

TEST_P(Math, AttentionDropsTheSameWeightsInBothPassesAndOthersInTheNextDraw) {
  // Each query has one key, so its weight is 0 or 2, and so are its result and the value's
  // gradient.
  const Tensor ones = full(stream, {64, 1, 1, 1}, 1), sums = empty(stream, {64, 1, 1});
  const Tensor state = ops::random_state(stream, 5);
  std::vector<float> previous;
  for (int draw = 0; draw < 2; ++draw) {
    const auto options = ops::AttentionOptions().dropout(stream, 0.5, state);
    const Tensor out = ops::attention(stream, ones, ones, ones, options, sums);
    const Tensor grad = clone(stream, ones);
    ops::attention_backward(stream, ones, ones, ones, out, sums, ones, clone(stream, ones),
                            clone(stream, ones), grad, options);
    EXPECT_LT(relative_error(values(grad), values(out)), 1e-6);
    EXPECT_NEAR(values(ops::max(stream, out, 0))[0], 2, 1e-6);
    EXPECT_NEAR(values(ops::mean(stream, out, 0))[0], 1, 0.5);
    EXPECT_NE(std::exchange(previous, values(out)), values(out));
  }
}

TEST_P(Math, OlderFunctionsTakeEveryRealDtype) {
  const Tensor flags = of(boolean, {1, 0, 1}), small = of(i8, {100, -3, 100});
  EXPECT_EQ(shown(ops::add(stream, small, small)), "i8[3] -56 -6 -56");
  EXPECT_EQ(shown(ops::add(stream, flags, flags)), "bool[3] 1 0 1");
  EXPECT_EQ(shown(ops::multiply(stream, flags, of(f16, {0.5}))), "f16[3] 0.5 0 0.5");
  EXPECT_EQ(shown(ops::subtract(stream, of(i32, {1}), longs({3}))), "i64[1] -2");
  EXPECT_EQ(shown(ops::divide(stream, longs({1}), longs({4}))), "f32[1] 0.25");
  EXPECT_EQ(shown(ops::less(stream, small, of(u8, {200}))), "bool[3] 1 1 1");
  EXPECT_EQ(shown(ops::select(stream, flags, small, of(f32, {0.5}))), "f32[3] 100 0.5 100");
  EXPECT_EQ(shown(ops::sqrt(stream, of(f64, {2.25}))), "f64[1] 1.5");
  EXPECT_EQ(shown(ops::affine(stream, longs({3}), 0.5, 1)), "f32[1] 2.5");
  EXPECT_EQ(shown(ops::sum(stream, flags, 0)), "i64[] 2");
  EXPECT_EQ(shown(ops::sum_of_squares(stream, small, 0)), "i64[] 20009");
  EXPECT_EQ(shown(ops::argmax(stream, small)), "i32[] 0");
  const Tensor holes = of(f64, {NAN, -INFINITY, NAN, NAN, 1, 2}).view({3, 2});
  EXPECT_EQ(shown(ops::argmax(stream, holes)), "i32[3] 1 -1 1");
  const Tensor total = of(f64, {0.5, 0.5, 0.5});
  ops::add(stream, total, small, total);
  ops::scatter_add(stream, of(f64, {1, 1}), longs({1, 1}), total);
  EXPECT_EQ(shown(total), "f64[3] 100.5 -0.5 100.5");
  EXPECT_EQ(shown(ops::matmul(stream, longs({1 << 30, 1}), longs({4, 1}).view({2, 1}))),
            "i64[1] 4294967297");
  EXPECT_EQ(shown(ops::linear(stream, of(f32, {2, 3}), of(bf16, {1, 4}).view({1, 2}), {}, {},
                              ops::Rounding::any)),
            "f32[1] 14");
}

TEST_P(Math, IdsMayBeI64AndNeverWrap) {
  const Tensor table = of(f32, {5, 7}).view({2, 1}), logits = table.view({1, 2});
  const Tensor heads = of(f32, {1, 2, 3, 4}).view({1, 2, 1, 2}), one = of(f32, {1});
  const auto attend = [&](const ops::AttentionOptions& options) {
    return ops::attention(stream, heads, heads, heads, options);
  };
  const std::pair<std::string, std::function<Tensor(const Tensor&)>> calls[]{
      {"gather", [&](const Tensor& ids) { return ops::gather(stream, table, ids); }},
      {"scatter",
       [&](const Tensor& ids) {
         Tensor target = clone(stream, table);
         ops::scatter(stream, one.view({1, 1}), ids, target);
         return target;
       }},
      {"cross_entropy_backward",
       [&](const Tensor& ids) {
         return ops::cross_entropy_backward(stream, logits, ids, one, one, -1);
       }},
      {"fused_head",
       [&](const Tensor& ids) { return fused_head(stream, one.view({1, 1}), table, ids).loss(); }},
      {"ctc_loss",
       [&](const Tensor& ids) {
         return ops::ctc_loss(stream, logits.view({1, 1, 2}), ids.view({1, 1}), longs({1}),
                              longs({1}));
       }},
      {"group_norm",
       [&](const Tensor& ids) {
         return ops::group_norm(stream, table.view({1, 2, 1}), one, one, 1, ids);
       }},
      {"rope", [&](const Tensor& ids) { return ops::rope(stream, heads, ids, one); }},
      {"attention",
       [&](const Tensor& ids) { return attend(ops::AttentionOptions().key_lengths(ids)); }},
      {"attention", [&](const Tensor& ids) {
         return attend(ops::AttentionOptions().causal().query_offsets(ids));
       }}};
  for (const auto& [name, call] : calls) {
    EXPECT_EQ(values(call(longs({1}))), values(call(of(i32, {1})))) << name;
    for (const std::int64_t past : {std::int64_t{1} << 32, -(std::int64_t{1} << 32)}) {
      EXPECT_THAT(error_of(call(longs({past + 1}))), StartsWith(name + " met ")) << past;
    }
  }
  constexpr std::int64_t skipped = std::int64_t{1} << 40;
  ops::scatter_add(stream, table, longs({skipped, 0}), table, skipped);
  EXPECT_THAT(values(table), ElementsAre(12, 7));
}

static_assert(!std::is_convertible_v<decltype(!Tensor{}), Expr>);

TEST_P(Math, ARangeKeepsItsDigitsNearZero) {
  const Tensor range = ops::arange(stream, -1e4, 0.25, 0.1, f32);
  EXPECT_LT(relative_error(values(range.slice(0, 99'999, 100'003)), {-0.1F, 0, 0.1F, 0.2F}), 1e-6);
}

TEST_P(Math, PuttingIntoAnEmptyAxisIsRefused) {
  EXPECT_THAT(thrown_by([&] {
                ops::put(stream, empty(stream, {0}), 0, full(stream, {1}, 5, i32),
                         full(stream, {1}, 1));
              }),
              ::testing::HasSubstr("put: the axis is empty"));
}

TEST_P(Math, ErrorsSpeakOfTheCallThatWasMade) {
  const Tensor three = data.at("norm.mean");
  const std::pair<std::string, std::function<void()>> calls[]{
      {"permute: [0, 1, -2] must name each axis", [&] { x.permute({0, 1, -2}); }},
      {"permute: [0, 1] must", [&] { x.permute({0, 1}); }},
      {"add: the result is f32, which out cannot hold", [&] { ops::add(stream, x, whole, whole); }},
      {"clamp: the bounds' shapes [3] and []", [&] { ops::clamp(stream, x, three, 1); }},
      {"mean: there is no axis -4", [&] { ops::mean(stream, x, {0, -4}); }},
      {"sum: the axes [2, -1] name one twice", [&] { ops::sum(stream, x, {2, -1}); }},
      {"top_k: k is 5, and must be from 0 to 4", [&] { ops::top_k(stream, x, 5); }},
      {"take: index must have the table's rank", [&] { ops::take(stream, x, 0, longs({0})); }},
      {"concat: the shapes must agree", [&] { ops::concat(stream, {x, three}); }},
      {"convolution: stride is [1, 1]",
       [&] { ops::convolution(stream, x, x, {}, ops::ConvolutionOptions().stride({1, 1})); }},
      {"convolution: the bias must have", [&] { ops::convolution(stream, x, x, three); }},
      {"transposed_convolution: weight must be",
       [&] { ops::transposed_convolution(stream, x, x); }},
      {"max_pool: the window [5] must fit", [&] { ops::max_pool(stream, x, {5}); }},
      {"batch_norm: variance must be a float [C]", [&] { ops::batch_norm(stream, x, three, x); }}};
  for (const auto& [start, call] : calls) {
    EXPECT_THAT(thrown_by(call), AllOf(StartsWith(start), HasSubstr("[2, 3, 4]")));
  }
  EXPECT_THAT(thrown_by([&] { ops::arange(stream, 0, 1, 0.5); }), HasSubstr("need a float dtype"));
  EXPECT_THAT(thrown_by([&] { ops::arange(stream, 0, 1, 0); }), HasSubstr("must lead from begin"));
  EXPECT_THAT(thrown_by([&] { ops::arange(stream, 129, i8); }), HasSubstr("do not fit the dtype"));
}

}  // namespace
}  // namespace tenon::testing
