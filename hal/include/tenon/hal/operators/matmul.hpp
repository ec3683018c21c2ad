// The schemas of the matrix product.
#pragma once

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators {

// Bits of the attribute `rounding`: what a product may do to its operands for speed.
enum Rounding : std::uint8_t {
  exact = 0,
  to_tf32 = 1,    // round f32 operands to 10 bits of mantissa
  to_weights = 2  // round the first operand to the dtype of the second
};
inline constexpr AttributeSchema rounding_attribute{"rounding", exact, to_tf32 | to_weights};

// Whether the operands that are present are all f16, bf16 or f32, or all have one dtype.
constexpr bool floats_or_alike(const RuleInput& in) {
  for (const tenon_tensor* operand : in.operands) {
    if (operand != nullptr && operand->dtype != in.dtype(0) &&
        !(contains(dtypes::floats, operand->dtype) && contains(dtypes::floats, in.dtype(0)))) {
      return false;
    }
  }
  return true;
}

namespace matmul {
inline constexpr OperandSchema operands[]{{"a", Access::read, dtypes::floats, "B??"},
                                          {"b", Access::read, dtypes::floats, "B??"},
                                          {"bias", Access::read, dtypes::floats, "N", true},
                                          {"out", Access::update, dtypes::floats, "BMN"}};
inline constexpr AttributeSchema attributes[]{{"transpose_a"}, {"transpose_b"}, {"accumulate"}};
constexpr const char* rule(const RuleInput& in) {
  const auto a_turned = static_cast<std::size_t>(in.attributes[0]);
  const auto b_turned = static_cast<std::size_t>(in.attributes[1]);
  if (in.extent(0, 2 - a_turned) != in.extent(1, 1 + b_turned)) {
    return "the inner dimensions of a and b must be equal";
  }
  return in.extent(0, 1 + a_turned) == in.extent(3, 1) &&
                 in.extent(1, 2 - b_turned) == in.extent(3, 2)
             ? nullptr
             : "out must have the rows of a and the columns of b";
}
constexpr Cost cost(const RuleInput& in) {
  return {2 * in.count(0) * static_cast<double>(in.extent(3, 2)), in.all_bytes()};
}
inline constexpr Schema schema{
    .name = "matmul",
    .meaning =
        "`out = a b + bias`, plus the old `out` with `accumulate`; without it, `out` is not read. "
        "`a` is [B, M, K], or [B, K, M] with `transpose_a`; `b` is [B, K, N], or [B, N, K] with "
        "`transpose_b`. Products and sums are f32: no operand is rounded. K may be 0.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule,
    .cost = cost};

namespace v2 {
inline constexpr DTypeSet taken = dtypes::reals & ~dtypes::boolean;
inline constexpr OperandSchema operands[]{{"a", Access::read, taken, "B??"},
                                          {"b", Access::read, taken, "B??"},
                                          {"bias", Access::read, taken, "N", true},
                                          {"out", Access::update, taken, "BMN"}};
inline constexpr AttributeSchema attributes[]{
    {"transpose_a"}, {"transpose_b"}, {"accumulate"}, rounding_attribute};
constexpr const char* rule(const RuleInput& in) {
  return floats_or_alike(in) ? matmul::rule(in)
                             : "the operands must all be f16, bf16 or f32, or have one dtype";
}
inline constexpr Schema schema{
    .name = "matmul",
    .meaning =
        "As version 1, and also in f64 or in one integer dtype, which wraps. `rounding` allows, "
        "and "
        "never demands: bit 0, rounding f32 operands to the 10 bits of mantissa of TF32; bit 1, "
        "rounding `a` to the dtype of `b`.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule,
    .version = 2,
    .earlier = &matmul::schema,
    .cost = cost};
}  // namespace v2
}  // namespace matmul

}  // namespace tenon::hal::operators
