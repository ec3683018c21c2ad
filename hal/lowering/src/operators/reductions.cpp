// `reduce` and `argmax`.
#include "lowerings.hpp"
#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::lowering {
namespace {

constexpr int unranked = std::numeric_limits<std::int32_t>::min();

// An integer that orders as the float does, with NaN below all. No float could stand in for NaN,
// since -inf must beat it.
Expr rank_of(const View& x) {
  const View bits = bits_of(x);
  const Expr magnitude = bits & (bits.dtype == TENON_I32 ? 0x7fffffff : 0x7fff);
  return select(equal(x, x), select(bits < 0, -magnitude, magnitude), unranked);
}

}  // namespace

void lower_reduce(Recipe& recipe) {
  const View x = recipe.operands[0], out = recipe.operands[1].unsqueeze(1);
  if (recipe.attributes[0] == schemas::reduce::sum) {
    fold(recipe, schemas::fold::sum, x, out);
  } else if (recipe.attributes[0] == schemas::reduce::sum_of_squares) {
    fold(recipe, schemas::fold::sum, recipe.evaluate(x.shape, x * x), out);
  } else if (x.extent(1) == 0) {
    recipe.assign(out, -infinity);
  } else {
    fold(recipe, schemas::fold::maximum, x, out);
  }
}

void lower_argmax(Recipe& recipe) {
  const View x = recipe.operands[0], out = recipe.operands[1].unsqueeze(1);
  if (x.extent(1) == 0) return recipe.assign(out, -1);
  const View best = recipe.temporary(TENON_I32, out.shape);
  fold(recipe, schemas::fold::maximum, recipe.evaluate(x.shape, rank_of(x)), best, out);
  recipe.assign(out, select(equal(best, unranked), -1, out));
}

}  // namespace tenon::lowering
