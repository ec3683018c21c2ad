// The operators that are one `map`.
#include <numbers>

#include "lowerings.hpp"
#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::lowering {
namespace {

constexpr double root_of_2_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

Expr gelu_slope(const Expr& x) {
  const Expr below = apply(Op::erf, x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5;
  return below + x * exp(x * x * -0.5) * (root_of_2_over_pi / 2);
}

// This GELU is `x * sigmoid(linear * x + cubic * x^3)`.
Expr gelu_tanh_slope(const Expr& x) {
  constexpr double linear = 2 * root_of_2_over_pi, cubic = 0.044715 * linear;
  const Expr square = x * x;
  const Expr gate = apply(Op::sigmoid, x * (square * cubic + linear));
  return gate + gate * (1 - gate) * x * (square * (3 * cubic) + linear);
}

}  // namespace

void lower_fill(Recipe& recipe) {
  const View out = bits_of(recipe.operands[0]);
  recipe.assign(out, scalar(work_type(out.dtype), passed(0)));
}

void lower_select(Recipe& recipe) {
  const auto [condition, a, b, out] = operands_of<4>(recipe);
  // A bool `out` may be `condition`, and must then be the very same view.
  if (out.dtype == TENON_BOOL) return recipe.assign(out, select(condition, a, b));
  recipe.assign(bits_of(out), select(condition, bits_of(a), bits_of(b)));
}

void lower_binary(Recipe& recipe) {
  const auto [a, b, out] = operands_of<3>(recipe);
  recipe.assign(out, apply(schemas::binary::opcodes[recipe.attributes[0]], a, b));
}

void lower_unary(Recipe& recipe) {
  const auto [x, out] = operands_of<2>(recipe);
  const std::int64_t kind = recipe.attributes[0];
  recipe.assign(out, kind == schemas::unary::affine ? x * real_scalar(0) + real_scalar(1)
                                                    : apply(schemas::unary::opcodes[kind], x));
}

void lower_gelu_backward(Recipe& recipe) {
  const auto [x, grad_out, grad_x] = operands_of<3>(recipe);
  recipe.assign(grad_x,
                grad_out * (recipe.attributes[0] != 0 ? gelu_tanh_slope(x) : gelu_slope(x)));
}

}  // namespace tenon::lowering
