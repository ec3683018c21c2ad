// Schemas of the gradients, losses and optimiser steps.
#pragma once

#include "tenon/hal/operators/layers.hpp"

namespace tenon::hal::operators {

namespace gelu_backward {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "*"},
                                          {"grad_out", Access::read, dtypes::floats, "*"},
                                          {"grad_x", Access::write, dtypes::floats, "*"}};
inline constexpr AttributeSchema attributes[]{{"tanh"}};
inline constexpr Schema schema{
    .name = "gelu_backward",
    .meaning = "`grad_out` times the slope of GELU at `x`: by erf, or by tanh with `tanh`.",
    .operands = operands,
    .attributes = attributes,
    .in_place = true,
    .cost = per_element<8>};
}  // namespace gelu_backward

namespace layer_norm_backward {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "RN"},
                                          {"weight", Access::read, dtypes::floats, "N"},
                                          {"grad_out", Access::read, dtypes::floats, "RN"},
                                          {"grad_x", Access::write, dtypes::floats, "RN"},
                                          {"grad_weight", Access::write, dtypes::f32, "N"},
                                          {"grad_bias", Access::write, dtypes::f32, "N"}};
inline constexpr Schema schema{
    .name = "layer_norm_backward",
    .meaning = "The gradients of `layer_norm`. The rows' statistics are computed again.",
    .operands = operands,
    .scalars = epsilon_scalar,
    .cost = per_element<14>};
}  // namespace layer_norm_backward

inline constexpr ScalarSchema class_scalars[]{
    {"class_offset", true}, {"class_count", true}, {"ignore_index", true}};

namespace cross_entropy_rows {
inline constexpr OperandSchema operands[]{{"logits", Access::read, dtypes::floats, "NV"},
                                          {"labels", Access::read, dtypes::i32, "N"},
                                          {"row_max", Access::write, dtypes::f32, "N"},
                                          {"row_sum", Access::write, dtypes::f32, "N"},
                                          {"label_logit", Access::write, dtypes::f32, "N"}};
constexpr ValidData valid_data(const RuleInput&, std::span<const tenon_scalar> scalars) {
  return {"a label must be at least 0 and below {}, or be the ignored {}",
          {scalars[1].integer, scalars[2].integer}};
}
inline constexpr Schema schema{
    .name = "cross_entropy_rows",
    .meaning =
        "Column v is class `class_offset + v` of `class_count`. Gives each row's maximum, its sum "
        "of `exp(logit - maximum)`, and its label's logit, or 0 if that class is not among the "
        "columns. A row labelled `ignore_index` is not read, and gives 0, 1 and 0. Any other label "
        "outside [0, class_count) is a bad label, and is ignored likewise.",
    .operands = operands,
    .scalars = class_scalars,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = per_element<4>};
}  // namespace cross_entropy_rows

namespace cross_entropy_backward {
inline constexpr OperandSchema operands[]{{"logits", Access::read, dtypes::floats, "NV"},
                                          {"labels", Access::read, dtypes::i32, "N"},
                                          {"logsumexp", Access::read, dtypes::f32, "N"},
                                          {"row_scale", Access::read, dtypes::f32, "N"},
                                          {"grad", Access::write, dtypes::floats, "NV"}};
inline constexpr Schema schema{
    .name = "cross_entropy_backward",
    .meaning =
        "`row_scale * (exp(logits - logsumexp) - [the column is the label])`, with classes as in "
        "`cross_entropy_rows`. Ignored rows and bad labels give 0.",
    .operands = operands,
    .scalars = class_scalars,
    .in_place = true,
    .checks_data = true,
    .valid_data = cross_entropy_rows::valid_data,
    .cost = per_element<4>};
}  // namespace cross_entropy_backward

namespace ctc_loss {
inline constexpr OperandSchema operands[]{{"log_probs", Access::read, dtypes::f32, "BTC"},
                                          {"labels", Access::read, dtypes::i32, "BL"},
                                          {"input_lengths", Access::read, dtypes::i32, "B"},
                                          {"label_lengths", Access::read, dtypes::i32, "B"},
                                          {"row_scale", Access::read, dtypes::f32, "B", true},
                                          {"loss", Access::write, dtypes::f32, "B"},
                                          {"grad", Access::write, dtypes::f32, "BTC", true}};
inline constexpr AttributeSchema attributes[]{{"zero_infinity"}};
inline constexpr ScalarSchema scalars[]{{"blank", true}};
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {
      "an input length must be from 0 to {}, a label length from 0 to {}, and a label below {} and "
      "not the blank",
      {in.extent(0, 1), in.extent(1, 1), in.extent(0, 2)}};
}
inline constexpr Schema schema{
    .name = "ctc_loss",
    .meaning =
        "Each row's negative log likelihood under connectionist temporal classification. Its label "
        "is the first `label_lengths[b]` entries, up to the first negative one. `grad` is "
        "`row_scale * (exp(log_probs) - posterior)`, the gradient for the logits behind "
        "`log_probs`, and 0 past the input's length. A row with no alignment has loss +inf and a "
        "NaN gradient, or 0 for both with `zero_infinity`. A length out of range is a bad length; "
        "a label that is `blank` or not below C, or a `blank` outside [0, C), is a bad label; such "
        "a row gives 0 for both.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .checks_data = true,
    .valid_data = valid_data};
}  // namespace ctc_loss

namespace adamw {
inline constexpr OperandSchema operands[]{{"grad", Access::read, dtypes::floats, "*"},
                                          {"learning_rate", Access::read, dtypes::f32, ""},
                                          {"step", Access::read, dtypes::i32, ""},
                                          {"grad_scale", Access::read, dtypes::f32, "", true},
                                          {"skip", Access::read, dtypes::i32, "", true},
                                          {"parameter", Access::update, dtypes::f32, "*"},
                                          {"mean", Access::update, dtypes::f32, "*"},
                                          {"variance", Access::update, dtypes::f32, "*"}};
inline constexpr ScalarSchema scalars[]{{"beta1"}, {"beta2"}, {"epsilon"}, {"weight_decay"}};
inline constexpr Schema schema{
    .name = "adamw",
    .meaning =
        "Does nothing if `skip` is not 0. Otherwise, with `g = grad * grad_scale` and `step` "
        "counted from 1: `mean = beta1 mean + (1 - beta1) g`; `variance = beta2 variance + "
        "(1 - beta2) g^2`; `parameter = parameter (1 - learning_rate weight_decay) - learning_rate "
        "(mean / (1 - beta1^step)) / (sqrt(variance / (1 - beta2^step)) + epsilon)`.",
    .operands = operands,
    .scalars = scalars,
    .cost = per_element<14>};
}  // namespace adamw

namespace unscale {
inline constexpr OperandSchema operands[]{{"scale", Access::read, dtypes::f32, ""},
                                          {"grad", Access::update, dtypes::floats, "*"},
                                          {"overflow", Access::update, dtypes::i32, ""}};
inline constexpr Schema schema{
    .name = "unscale",
    .meaning =
        "Multiplies `grad` by `1 / scale`. Sets `overflow` to 1 if a product is infinite or NaN, "
        "and leaves it alone otherwise.",
    .operands = operands};
}  // namespace unscale

namespace update_loss_scale {
inline constexpr OperandSchema operands[]{{"overflow", Access::read, dtypes::i32, ""},
                                          {"scale", Access::update, dtypes::f32, ""},
                                          {"streaks", Access::update, dtypes::i32, "2"}};
inline constexpr ScalarSchema scalars[]{
    {"grow_every", true}, {"growth"}, {"shrink_every", true}, {"shrinkage"}};
inline constexpr Schema schema{
    .name = "update_loss_scale",
    .meaning =
        "`streaks` counts clean steps in a row, then overflowing ones: this step adds 1 to its own "
        "and zeroes the other. A clean streak that reaches `grow_every` is zeroed, and `scale` "
        "becomes `scale * growth` if that is finite. An overflowing one that reaches "
        "`shrink_every` is zeroed, and `scale` becomes `max(scale * shrinkage, 1)`.",
    .operands = operands,
    .scalars = scalars};
}  // namespace update_loss_scale

}  // namespace tenon::hal::operators
