// Calls so large that their lowerings work on a part at a time, beside the CPU's own kernels.
#include "support/devices.hpp"
#include "tenon/call.hpp"

namespace tenon::testing {
namespace {

// Gives the results of some calls.
using Work = std::function<std::vector<Tensor>(const Stream&)>;

void expect_same_when_lowered(const Work& work) {
  const Simulator simulator("operators=general");
  const Stream lowered = simulator.device().create_stream();
  const Stream native = open_device("cpu").create_stream();
  const std::vector<Tensor> actual = work(lowered), expected = work(native);
  EXPECT_EQ(simulator.device().statistic(Statistic::host_fallbacks), 0U);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_LT(
        relative_error(to_vector<float>(lowered, actual[i]), to_vector<float>(native, expected[i])),
        1e-4)
        << "result " << i;
  }
}

template <typename T>
Tensor listed(const Stream& stream, DType dtype, const std::vector<T>& values) {
  Tensor tensor = empty(stream, {std::ssize(values)}, dtype);
  upload_bytes(stream, std::as_bytes(std::span{values}), tensor);
  return tensor;
}

// Causal, with lengths, a bias and dropout.
Work attention_of(std::int64_t batch, std::int64_t heads, std::int64_t groups,
                  std::int32_t length) {
  return [=](const Stream& stream) {
    const Shape by_query{batch, length, heads, 4}, by_key{batch, length, groups, 4};
    const Tensor query = random_tensor(stream, by_query, 1), key = random_tensor(stream, by_key, 2);
    const Tensor value = random_tensor(stream, by_key, 3);
    // Each query's is a window of one row, so no two are alike.
    const Tensor bias = random_tensor(stream, {batch + heads + 2 * length}, 4)
                            .as_strided({batch, heads, length, length}, {1, 1, 1, 1}, 0);
    std::vector<std::int32_t> all_lengths{length - 7, length, length / 2};
    all_lengths.resize(batch);
    const Tensor lengths = listed(stream, DType::i32, all_lengths);
    const Tensor state = listed<std::int64_t>(stream, DType::i64, {11, 5});
    const std::vector<Tensor> made{empty(stream, by_query), empty(stream, {batch, heads, length}),
                                   empty(stream, by_query), empty(stream, by_key),
                                   empty(stream, by_key)};
    call(stream, "attention", {query, key, value, lengths, {}, {}, made[0], made[1], bias, state},
         {{"causal", 1}}, {1.5, 0.25});
    call(stream, "attention_backward",
         {query,
          key,
          value,
          lengths,
          {},
          made[0],
          made[1],
          random_tensor(stream, by_query, 5),
          made[2],
          made[3],
          made[4],
          bias,
          state},
         {{"causal", 1}}, {1.5, 0.25});
    return made;
  };
}

TEST(Chunks, OfAttentionsRows) { expect_same_when_lowered(attention_of(3, 2, 1, 1190)); }
TEST(Chunks, OfAttentionsHeads) { expect_same_when_lowered(attention_of(1, 3, 3, 1680)); }
TEST(Chunks, OfAttentionsQueries) { expect_same_when_lowered(attention_of(1, 2, 1, 2100)); }

Work convolution_of(std::int64_t batch, std::int64_t side) {
  return [=](const Stream& stream) {
    const Shape image{batch, 4, side, side + 1}, filters{4, 2, 3, 3};
    const Attributes attributes{{"padding0", 1}, {"padding1", 2}, {"dilation1", 2}, {"groups", 2}};
    const Tensor x = random_tensor(stream, image, 1), weight = random_tensor(stream, filters, 2);
    const Tensor grad = random_tensor(stream, image, 3);
    const std::vector<Tensor> made{empty(stream, image), empty(stream, image),
                                   empty(stream, filters)};
    call(stream, "convolution", {x, weight, random_tensor(stream, {4}, 4), made[0]}, attributes);
    call(stream, "convolution_backward_input", {grad, weight, made[1]}, attributes);
    call(stream, "convolution_backward_weight", {x, grad, made[2]}, attributes);
    return made;
  };
}

TEST(Chunks, OfAConvolutionsImages) { expect_same_when_lowered(convolution_of(3, 200)); }
TEST(Chunks, OfAConvolutionsPositions) { expect_same_when_lowered(convolution_of(2, 350)); }

}  // namespace
}  // namespace tenon::testing
