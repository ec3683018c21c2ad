// What attention on tensor cores must keep, beyond the tolerances of conformance.
#include "fixture.hpp"

namespace tenon::conform {
namespace {

Outcome outcome_of(Device& device, const Call& call) {
  Launch launch(device, call);
  launch.upload();
  launch.queue(device.stream());
  return launch.download();
}

TEST_F(Cuda, ALaterKeyChangesNoBitOfEarlierResults) {
  constexpr Index tokens = 128, width = 64, last = (tokens - 1) * width;
  Device device;
  Inputs narrow(1, Precision::bf16);
  const Shape shape{1, tokens, 1, width};
  Call call("attention",
            {narrow.floats(shape), narrow.floats(shape), narrow.floats(shape), Array(), Array(),
             Array(), narrow.out(shape), Array(TENON_F32, {1, 1, tokens})},
            {1}, {0.5});
  const Array before = outcome_of(device, call).operands[6];
  for (Index i = last; i < last + width; ++i) call.operands[1].set(i, call.operands[0][i]);
  const Array after = outcome_of(device, call).operands[6];
  for (Index i = 0; i < last; ++i) ASSERT_EQ(after[i], before[i]) << i;
  EXPECT_NE(after[last], before[last]);
}

// Every key is masked, so `logsumexp` equals the bias, and each weight seems to be 1.
TEST_F(Cuda, AScaledGradientOfF16SurvivesARowThatIsAllPadding) {
  constexpr Index keys = 1024;
  Device device;
  const auto filled = [](tenon_dtype dtype, const Shape& shape, double even, double odd) {
    Array array(dtype, shape);
    for (Index i = 0; i < array.size(); ++i) array.set(i, i % 2 == 0 ? even : odd);
    return array;
  };
  const Shape one{1, 1, 1, 1}, all{1, keys, 1, 1};
  const Array zero = filled(TENON_F16, one, 0, 0), key = filled(TENON_F16, all, 0x1p-7, -0x1p-7);
  const Call call("attention_backward",
                  {zero, key, filled(TENON_F16, all, 16, -16), Array(), Array(), zero,
                   filled(TENON_F32, {1, 1, 1}, -1e9, 0), filled(TENON_F16, one, 8192, 0), zero,
                   key, key, filled(TENON_F32, {1, 1, 1, keys}, -1e9, -1e9), Array()},
                  {0}, {1.0, 0.0});
  EXPECT_EQ(outcome_of(device, call).operands[8][0], 8192 * 16 * 0x1p-7);
}

}  // namespace
}  // namespace tenon::conform
