// The optimiser's step, and loss scaling.
#include <cmath>

#include "lowerings.hpp"

namespace tenon::lowering {
namespace {

Expr rest_of(std::size_t beta) {
  return derived_scalar(beta, [](double value) { return 1 - value; });
}

// `1 - beta^step`, in a form that keeps its digits in f32 when beta is near 1.
Expr correction(std::size_t beta, const View& step) {
  const Expr logarithm = derived_scalar(beta, [](double value) { return std::log(value); });
  return -apply(Op::expm1, step * logarithm);
}

}  // namespace

void lower_adamw(Recipe& recipe) {
  constexpr std::size_t beta1 = 0, beta2 = 1, epsilon = 2, weight_decay = 3;
  const auto [grad, rate, step, grad_scale, skip, parameter, mean, variance] =
      operands_of<8>(recipe);
  const View decay = recipe.temporary(TENON_F32, {});
  const View step_size = recipe.temporary(TENON_F32, {});
  const View variance_scale = recipe.temporary(TENON_F32, {});
  recipe.assign({{decay, 1 - rate * real_scalar(weight_decay)},
                 {step_size, rate / correction(beta1, step)},
                 {variance_scale, 1 / correction(beta2, step)}});

  const Expr g = grad_scale ? grad * grad_scale : Expr(grad);
  const Expr new_mean = mean * real_scalar(beta1) + g * rest_of(beta1);
  const Expr new_variance = variance * real_scalar(beta2) + g * rest_of(beta2) * g;
  const Expr spread = apply(Op::sqrt, new_variance * variance_scale) + real_scalar(epsilon);
  std::vector<Assignment> updates{{parameter, parameter * decay - step_size * (new_mean / spread)},
                                  {mean, new_mean},
                                  {variance, new_variance}};
  if (skip) {
    for (Assignment& update : updates) update.value = select(skip, update.out, update.value);
  }
  recipe.assign(updates);
}

void lower_unscale(Recipe& recipe) {
  const auto [scale, grad, overflow] = operands_of<3>(recipe);
  if (grad.count() == 0) return;
  const Expr unscaled = grad * recipe.evaluate({}, 1 / scale);
  const View finite = recipe.temporary(TENON_BOOL, grad.shape);
  recipe.assign({{grad, unscaled}, {finite, is_finite(unscaled)}});
  const View all = folded(recipe, schemas::fold::minimum, finite, Extents(grad.shape.size(), 1));
  recipe.assign(overflow, select(all.view({}), overflow, 1));
}

void lower_update_loss_scale(Recipe& recipe) {
  const auto [overflow, scale, streaks] = operands_of<3>(recipe);
  const View clean = streaks.select(0, 0), overflowing = streaks.select(0, 1);
  constexpr int longest = std::numeric_limits<std::int32_t>::max();
  const Expr streak = minimum(select(overflow, overflowing, clean), longest - 1) + 1;
  const Expr due = streak >= select(overflow, integer_scalar(2), integer_scalar(0));
  const Expr grown = scale * real_scalar(1), shrunk = maximum(scale * real_scalar(3), 1);
  const Expr changed = select(overflow, shrunk, select(is_finite(grown), grown, scale));
  const Expr left = select(due, 0, streak);
  recipe.assign({{scale, select(due, changed, scale)},
                 {clean, select(overflow, 0, left)},
                 {overflowing, select(overflow, left, 0)}});
}

}  // namespace tenon::lowering
