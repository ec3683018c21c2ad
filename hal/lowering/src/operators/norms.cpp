// The operators that normalise rows or channels.
#include "lowerings.hpp"

namespace tenon::lowering {
namespace {

using schemas::fold::mean;
using schemas::fold::sum;

Extents each_row(const View& x) { return {x.extent(0), 1}; }

// The mean is `centre + rest`: the factor would magnify whatever one float loses of it.
struct Statistics {
  View centre, rest, factor;

  Expr standardised(const View& x) const { return (x - centre - rest) * factor; }
};

// Scalar 0 is epsilon in every norm.
View factor_for(Recipe& recipe, const Extents& shape, const Expr& mean_square) {
  return recipe.evaluate(shape, apply(Op::rsqrt, mean_square + real_scalar(0)));
}

Statistics statistics(Recipe& recipe, const View& x, const Extents& shape) {
  const View centre = folded(recipe, mean, x, shape), rest = recipe.temporary(TENON_F32, shape);
  const View variance = recipe.temporary(TENON_F32, shape);
  fold(recipe, mean, recipe.evaluate(x.shape, x - centre), rest, {}, variance);
  return {centre, rest, factor_for(recipe, shape, variance)};
}

// Of the `count` elements where `valid` holds, which begin with the first.
Statistics statistics(Recipe& recipe, const View& x, const Extents& shape, const Expr& valid,
                      const Expr& count) {
  const auto mean_of = [&](const Expr& value) {
    return folded(recipe, sum, recipe.evaluate(x.shape, select(valid, value, 0)), shape) / count;
  };
  // Measured from one of the values, so that equal ones have exactly that mean.
  View first = x;
  first.shape = shape;
  const View centre = recipe.evaluate(shape, first + mean_of(x - first));
  const View rest = recipe.evaluate(shape, mean_of(x - centre));
  const Expr distance = x - centre - rest;
  return {centre, rest, factor_for(recipe, shape, mean_of(distance * distance))};
}

}  // namespace

void lower_layer_norm(Recipe& recipe) {
  const auto [x, weight, bias, out] = operands_of<4>(recipe);
  const Expr weighted = statistics(recipe, x, each_row(x)).standardised(x) * weight;
  recipe.assign(out, bias ? weighted + bias : weighted);
}

void lower_layer_norm_backward(Recipe& recipe) {
  const auto [x, weight, grad_out, grad_x, grad_weight, grad_bias] = operands_of<6>(recipe);
  const Statistics rows = statistics(recipe, x, each_row(x));
  const Expr unit = rows.standardised(x), grad_unit = grad_out * weight;
  fold(recipe, sum, grad_out, grad_bias.unsqueeze(0));
  const View products = recipe.evaluate(x.shape, grad_out * unit);
  fold(recipe, sum, products, grad_weight.unsqueeze(0));
  // The gradient loses its mean and its component along the standardised row.
  recipe.assign(products, products * weight);
  const View along = folded(recipe, mean, products, each_row(x));
  recipe.assign(products, grad_unit);
  const View level = folded(recipe, mean, products, each_row(x));
  recipe.assign(grad_x, (products - level - unit * along) * rows.factor);
}

void lower_rms_norm(Recipe& recipe) {
  const auto [x, weight, out] = operands_of<3>(recipe);
  const View mean_square = folded(recipe, mean, recipe.evaluate(x.shape, x * x), each_row(x));
  recipe.assign(out, x * factor_for(recipe, each_row(x), mean_square) * weight);
}

void lower_group_norm(Recipe& recipe) {
  const auto [given, weight, bias, lengths, out] = operands_of<5>(recipe);
  const std::int64_t batch = given.extent(0), frames = given.extent(1);
  const std::int64_t groups = recipe.attributes[0], width = given.extent(2) / groups;
  const View x = given.view({batch, frames, groups, width});
  const Extents each_group{batch, 1, groups, 1};
  Expr valid;
  Statistics found;
  if (lengths) {
    const Expr good = (lengths >= 0) & (lengths <= number(frames));
    const View length =
        checked(recipe, batch, lengths, good, TENON_BAD_LENGTH).view({batch, 1, 1, 1});
    valid = recipe.evaluate({batch, frames, 1, 1}, index_below(1, frames) < length);
    found = statistics(recipe, x, each_group, valid, cast(length, TENON_F32) * number(width));
  } else {
    found = statistics(recipe, x, each_group);
  }
  const Expr result =
      found.standardised(x) * weight.view({groups, width}) + bias.view({groups, width});
  recipe.assign(out.view(x.shape), valid ? select(valid, result, 0) : result);
}

void lower_softmax(Recipe& recipe) {
  const auto [x, out] = operands_of<2>(recipe);
  const Expr shifted = x - folded(recipe, schemas::fold::maximum, x, each_row(x));
  const View powers = recipe.evaluate(x.shape, exp(shifted));
  const View total = folded(recipe, sum, powers, each_row(x));
  recipe.assign(out, recipe.attributes[0] != 0 ? shifted - recipe.evaluate(total.shape, log(total))
                                               : powers / total);
}

}  // namespace tenon::lowering
