// Operators at the limits of their dtypes: norms of rows whose spread is tiny beside their mean,
// and indices past 2^31.
#include "support/devices.hpp"
#include "support/support.hpp"
#include "tenon/call.hpp"
#include "tenon/ops.hpp"
#include "tenon/training.hpp"

namespace tenon::testing {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Norms : public OnEachDevice {
 protected:
  void SetUp() override {
    if (GetParam() != "lowered") return OnEachDevice::SetUp();
    stream = open_device(general_npusim).create_stream();
  }

  Tensor layer_norm(const Tensor& row) const {
    return ops::layer_norm(stream, row, full(stream, {row.extent(1)}, 1));
  }

  // With the row as one group of that many channels.
  Tensor group_norm(const Tensor& row, std::int64_t channels) const {
    return ops::group_norm(stream, row.view({1, -1, channels}), full(stream, {channels}, 1),
                           full(stream, {channels}, 0), 1);
  }

  // Of the input and of the weight.
  std::pair<Tensor, Tensor> gradients(const Tensor& row, const Tensor& grad_out) const {
    const Shape width{row.extent(1)};
    const Tensor grad_weight = empty(stream, width);
    return {ops::layer_norm_backward(stream, row, full(stream, width, 1), grad_out, grad_weight,
                                     empty(stream, width)),
            grad_weight};
  }
};

TEST_P(Norms, AreExactOnConstantRows) {
  for (const std::int64_t width : {3, 768, 96000}) {
    for (const double value : {12.345, -1234.567, 3e38}) {
      SCOPED_TRACE(::testing::Message() << width << " of " << value);
      const Tensor row = full(stream, {1, width}, value);
      EXPECT_THAT(values(layer_norm(row)), Each(0));
      EXPECT_THAT(values(group_norm(row, 1)), Each(0));
      EXPECT_THAT(values(group_norm(row, std::min<std::int64_t>(width, 48))), Each(0));
      EXPECT_THAT(values(gradients(row, full(stream, {1, width}, 1)).second), Each(0));
    }
  }
}

TEST_P(Norms, DoNotDependOnALargeMean) {
  for (const std::int64_t width : {48, 768, 24000}) {
    SCOPED_TRACE(width);
    // Multiples of 2^-10, to which 10,000 can be added exactly.
    const Tensor noise = ops::affine(stream, random_tensor(stream, {1, width}, 1), 8);
    const Tensor steps = cast(stream, cast(stream, noise, DType::i32), DType::f32);
    const Tensor near = ops::affine(stream, steps, 0x1p-10);
    const Tensor far = ops::affine(stream, near, 1, 10'000);
    const auto expect_equal = [&](const Tensor& actual, const Tensor& expected) {
      EXPECT_LT(relative_error(values(actual), values(expected)), 1e-5);
    };
    const Tensor expected = layer_norm(near);
    expect_equal(layer_norm(far), expected);
    expect_equal(group_norm(far, 1), expected);
    expect_equal(group_norm(far, 48), expected);
    const Tensor grad_out = random_tensor(stream, {1, width}, 2);
    const auto [grad_x, grad_weight] = gradients(far, grad_out);
    const auto [expected_x, expected_weight] = gradients(near, grad_out);
    expect_equal(grad_x, expected_x);
    expect_equal(grad_weight, expected_weight);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Norms, each_device(), device_label);
INSTANTIATE_TEST_SUITE_P(As, Norms, ::testing::Values("lowered"), device_label);

TEST(Indices, ThatCannotFitAnI32AreRefused) {
  const Stream stream = open_device("cpu").create_stream();
  const Tensor row = full(stream, {1, 1}, 0).expand({1, (std::int64_t{1} << 31) + 1});
  const Tensor value = empty(stream, {1, 1}), index = empty(stream, {1, 1}, DType::i32);
  const Tensor real = full(stream, {1}, 1), word = full(stream, {1}, 1, DType::i64);
  const auto refused = ThrowsMessage<Error>(HasSubstr("too long for an i32 index"));
  EXPECT_THAT([&] { ops::argmax(stream, row); }, refused);
  EXPECT_THAT([&] { ops::sample(stream, row, real, index.view({1}), real, word, word); }, refused);
  EXPECT_THAT([&] { call(stream, "sort", {row, value, index}, {{"axis", 1}}); }, refused);
  EXPECT_THAT(
      [&] { call(stream, "fold", {row, value, index, {}}, {{"kind", 3}, {"axes", 2}}, {0.0}); },
      refused);
}

}  // namespace
}  // namespace tenon::testing
