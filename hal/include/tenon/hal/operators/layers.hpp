// Schemas of the operators that a network's forward pass is made of.
#pragma once

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators {

inline constexpr ScalarSchema epsilon_scalar[]{{"epsilon"}};

namespace conv1d {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "BTC"},
                                          {"weight", Access::read, dtypes::floats, "OKI"},
                                          {"bias", Access::read, dtypes::floats, "O", true},
                                          {"out", Access::write, dtypes::floats, "BUO"}};
inline constexpr AttributeSchema attributes[]{{"stride", 1, largest_attribute},
                                              {"padding", 0, largest_attribute},
                                              {"groups", 1, largest_attribute}};
constexpr const char* rule(const RuleInput& in) {
  const std::int64_t groups = in.attributes[2];
  if (in.extent(0, 2) != in.extent(1, 2) * groups || in.extent(1, 0) % groups != 0) {
    return "C must be I * groups, and groups must divide O";
  }
  const std::int64_t room = in.extent(0, 1) + 2 * in.attributes[1] - in.extent(1, 1);
  if (room < 0 || in.extent(1, 1) == 0) return "the kernel must have 1 to T + 2 * padding taps";
  return in.extent(3, 1) == room / in.attributes[0] + 1
             ? nullptr
             : "U must be (T + 2 * padding - K) / stride + 1";
}
constexpr Cost cost(const RuleInput& in) {
  return {2 * in.count(3) * static_cast<double>(in.extent(1, 1) * in.extent(1, 2)), in.all_bytes()};
}
inline constexpr Schema schema{
    .name = "conv1d",
    .meaning =
        "Channels come last. `out[b, u, o] = bias[o] + sum over k, i of weight[o, k, i] * "
        "x[b, u * stride + k - padding, g * I + i]`, where g is o's group and frames outside `x` "
        "are 0.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule,
    .example = "K3U6",
    .cost = cost};
}  // namespace conv1d

namespace layer_norm {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "RN"},
                                          {"weight", Access::read, dtypes::floats, "N"},
                                          {"bias", Access::read, dtypes::floats, "N", true},
                                          {"out", Access::write, dtypes::floats, "RN"}};
inline constexpr Schema schema{
    .name = "layer_norm",
    .meaning = "`(x - mean) / sqrt(variance + epsilon) * weight + bias` over each row.",
    .operands = operands,
    .scalars = epsilon_scalar,
    .cost = per_element<7>};
}  // namespace layer_norm

namespace rms_norm {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "RN"},
                                          {"weight", Access::read, dtypes::floats, "N"},
                                          {"out", Access::write, dtypes::floats, "RN"}};
inline constexpr Schema schema{.name = "rms_norm",
                               .meaning = "`x / sqrt(mean(x^2) + epsilon) * weight` over each row.",
                               .operands = operands,
                               .scalars = epsilon_scalar,
                               .cost = per_element<4>};
}  // namespace rms_norm

namespace group_norm {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "BTC"},
                                          {"weight", Access::read, dtypes::floats, "C"},
                                          {"bias", Access::read, dtypes::floats, "C"},
                                          {"lengths", Access::read, dtypes::i32, "B", true},
                                          {"out", Access::write, dtypes::floats, "BTC"}};
inline constexpr AttributeSchema attributes[]{{"groups", 1, largest_attribute}};
constexpr const char* rule(const RuleInput& in) {
  return in.extent(0, 2) % in.attributes[0] == 0 ? nullptr : "groups must divide C";
}
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"a length must be from 0 to {}", {in.extent(0, 1)}};
}
inline constexpr Schema schema{
    .name = "group_norm",
    .meaning =
        "Like `layer_norm`, over each group of neighbouring channels in the first `lengths[b]` "
        "frames. Later frames are not read, and give 0. A length outside [0, T] is a bad length, "
        "and counts as 0.",
    .operands = operands,
    .attributes = attributes,
    .scalars = epsilon_scalar,
    .rule = rule,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = per_element<7>};
}  // namespace group_norm

namespace softmax {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "RN"},
                                          {"out", Access::write, dtypes::floats, "RN"}};
inline constexpr AttributeSchema attributes[]{{"log"}};
inline constexpr Schema schema{.name = "softmax",
                               .meaning = "The softmax of each row, or with `log` its logarithm.",
                               .operands = operands,
                               .attributes = attributes,
                               .in_place = true,
                               .cost = per_element<5>};
}  // namespace softmax

namespace rope {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "THD"},
                                          {"positions", Access::read, dtypes::i32, "T"},
                                          {"frequencies", Access::read, dtypes::f32, "F"},
                                          {"out", Access::write, dtypes::floats, "THD"}};
constexpr const char* rule(const RuleInput& in) {
  return in.extent(0, 2) == 2 * in.extent(2, 0) ? nullptr : "D must be 2 F";
}
inline constexpr Schema schema{
    .name = "rope",
    .meaning =
        "Turns each pair (a, b) = (x[j], x[j + F]) into (a cos - b sin, b cos + a sin), by the "
        "angle `positions[t] * frequencies[j]`, an f32 product.",
    .operands = operands,
    .rule = rule,
    .in_place = true,
    .example = "F4",
    .cost = per_element<3>};
}  // namespace rope

}  // namespace tenon::hal::operators
