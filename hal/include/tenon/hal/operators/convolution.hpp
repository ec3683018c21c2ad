// The schemas of convolution in one to three dimensions, and of its two gradients.
#pragma once

#include "tenon/hal/operators/matmul.hpp"

namespace tenon::hal::operators {

namespace convolution {
inline constexpr std::size_t max_dimensions = 3;
// Where each setting, or the first of its three, stands among the attributes.
enum Attribute : std::uint8_t { stride = 0, padding = 3, dilation = 6, groups = 9, rounding = 10 };
inline constexpr AttributeSchema attributes[]{{"stride0", 1, largest_attribute},
                                              {"stride1", 1, largest_attribute},
                                              {"stride2", 1, largest_attribute},
                                              {"padding0", 0, largest_attribute},
                                              {"padding1", 0, largest_attribute},
                                              {"padding2", 0, largest_attribute},
                                              {"dilation0", 1, largest_attribute},
                                              {"dilation1", 1, largest_attribute},
                                              {"dilation2", 1, largest_attribute},
                                              {"groups", 1, largest_attribute},
                                              rounding_attribute};

// The arguments are the places of the input, the weight and the output, or of their gradients.
template <std::size_t x_place, std::size_t weight_place, std::size_t out_place>
constexpr const char* rule(const RuleInput& in) {
  const std::span x = in.shape(x_place), weight = in.shape(weight_place), out = in.shape(out_place);
  if (x.size() < 3 || x.size() > 2 + max_dimensions || weight.size() != x.size() ||
      out.size() != x.size()) {
    return "the input, the weight and the output must all have rank 3, 4 or 5";
  }
  if (!floats_or_alike(in)) return "the operands must all be f64, or none of them";
  if (x[1] != weight[1] * in.attributes[groups] || weight[0] % in.attributes[groups] != 0) {
    return "the input must have the weight's channels for each group, and groups must divide the "
           "output channels";
  }
  if (out[0] != x[0] || out[1] != weight[0]) {
    return "the output must have the input's batch size, and a channel for each filter";
  }
  for (std::size_t d = 0; d + 2 < x.size(); ++d) {
    const std::int64_t room = x[2 + d] + 2 * in.attributes[padding + d] - 1;
    const std::int64_t steps = weight[2 + d] - 1;
    if (steps < 0 || room < 0 || steps > room / in.attributes[dilation + d]) {
      return "the dilated kernel must have a tap, and fit in the padded input";
    }
    if (out[2 + d] !=
        (room - steps * in.attributes[dilation + d]) / in.attributes[stride + d] + 1) {
      return "each output extent must be (input + 2 * padding - dilation * (taps - 1) - 1) / "
             "stride + 1";
    }
  }
  for (std::size_t i = 0; i < in.operands.size(); ++i) {
    const bool is_bias = in.has(i) && i != x_place && i != weight_place && i != out_place;
    if (is_bias && in.extent(i, 0) != weight[0])
      return "the bias must have a value for each filter";
  }
  return nullptr;
}

constexpr OperandSchema image(std::string_view name, Access access = Access::read) {
  return {name, access, dtypes::all_floats, any_dimensions};
}
inline constexpr OperandSchema operands[]{image("x"),
                                          image("weight"),
                                          {"bias", Access::read, dtypes::all_floats, "O", true},
                                          image("out", Access::write)};
// Each element of the convolution's result meets all the weights of its channel.
template <std::size_t Result, std::size_t Weight>
constexpr Cost cost(const RuleInput& in) {
  const auto channels = static_cast<double>(in.extent(Weight, 0));
  return {channels == 0 ? 0 : 2 * in.count(Result) * in.count(Weight) / channels, in.all_bytes()};
}
inline constexpr Schema schema{
    .name = "convolution",
    .meaning =
        "`x` is [B, C, positions...], `weight` [O, C / groups, taps...] and `out` [B, O, "
        "positions...], with one to three axes of positions; channels may come last in memory. "
        "`out[b, o, u] = bias[o] + sum over i, k of weight[o, i, k] * x[b, g * C / groups + i, "
        "u * stride + k * dilation - padding]`, where g is o's group and positions outside `x` are "
        "0. Attributes of axes that are not there mean nothing. `rounding` is as in `matmul`.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule<0, 1, 3>,
    .cost = cost<3, 1>};
}  // namespace convolution

namespace convolution_backward_input {
inline constexpr OperandSchema operands[]{convolution::image("grad_out"),
                                          convolution::image("weight"),
                                          convolution::image("grad_x", Access::write)};
inline constexpr Schema schema{
    .name = "convolution_backward_input",
    .meaning = "The gradient of `convolution` for `x`, which is also the transposed convolution.",
    .operands = operands,
    .attributes = convolution::attributes,
    .rule = convolution::rule<2, 1, 0>,
    .cost = convolution::cost<0, 1>};
}  // namespace convolution_backward_input

namespace convolution_backward_weight {
inline constexpr OperandSchema operands[]{convolution::image("x"), convolution::image("grad_out"),
                                          convolution::image("grad_weight", Access::write)};
inline constexpr Schema schema{
    .name = "convolution_backward_weight",
    .meaning = "The gradient of `convolution` for `weight`. That for `bias` is a `fold`.",
    .operands = operands,
    .attributes = convolution::attributes,
    .rule = convolution::rule<0, 2, 1>,
    .cost = convolution::cost<1, 2>};
}  // namespace convolution_backward_weight

}  // namespace tenon::hal::operators
