// Cross entropy's statistics and gradient.
#include "lowerings.hpp"

namespace tenon::lowering {
namespace {

// Both are [N, 1].
struct Labels {
  View counts;  // false for an ignored or bad label
  View column;  // -1 if the row does not count, or its class is not among the columns
};

Labels read_labels(Recipe& recipe) {
  const auto [logits, labels] = operands_of<2>(recipe);
  const Expr offset = integer_scalar(0), classes = integer_scalar(1);
  const Expr ignored = equal(labels, integer_scalar(2));
  const View counts = checked(recipe, labels.count(), ~ignored,
                              ignored | is_within(labels, classes), TENON_BAD_LABEL);
  const Expr column = labels - offset, columns = number(logits.extent(1));
  const View own = recipe.evaluate(
      labels.shape, select(counts & is_within(column, columns), column, -1), columns.dtype());
  return {counts.unsqueeze(1), own.unsqueeze(1)};
}

}  // namespace

void lower_cross_entropy_rows(Recipe& recipe) {
  const auto [logits, labels, row_max, row_sum, label_logit] = operands_of<5>(recipe);
  const auto [counts, column] = read_labels(recipe);
  const Extents& each_row = counts.shape;
  Expr largest = -infinity, total = 0.0, picked = 0.0;
  if (logits.extent(1) != 0) {
    largest = folded(recipe, schemas::fold::maximum, logits, each_row);
    // A row may be all -inf, and its sum is then 0.
    const View shift = recipe.evaluate(each_row, maximum(largest, -largest_f32));
    total = folded(recipe, schemas::fold::sum, recipe.evaluate(logits.shape, exp(logits - shift)),
                   each_row);
    const View taken = recipe.temporary(logits.dtype, each_row);
    take(recipe, logits, 1, recipe.evaluate(each_row, maximum(column, 0)), taken);
    picked = taken;
  }
  recipe.assign({{row_max.unsqueeze(1), select(counts, largest, 0)},
                 {row_sum.unsqueeze(1), select(counts, total, 1)},
                 {label_logit.unsqueeze(1), select(column >= 0, picked, 0)}});
}

void lower_cross_entropy_backward(Recipe& recipe) {
  const auto [logits, labels, logsumexp, row_scale, grad] = operands_of<5>(recipe);
  const auto [counts, column] = read_labels(recipe);
  const Expr hit = equal(index_below(1, logits.extent(1)), column);
  const Expr slope = exp(logits - logsumexp.unsqueeze(1)) - hit;
  recipe.assign(grad, select(counts, slope * row_scale.unsqueeze(1), 0));
}

}  // namespace tenon::lowering
