// Uniform and normal random numbers.
#include <numbers>

#include "lowerings.hpp"

namespace tenon::lowering {
namespace {

Expr draw(const View& state, const Expr& element) {
  return uniform(state.select(0, 0), state.select(0, 1), element);
}

Expr scaled(const Expr& r) { return r * real_scalar(0) + real_scalar(1); }

// The element with that even number, and the next.
std::array<Expr, 2> normal_pair(const View& state, const Expr& even) {
  const Expr radius = apply(Op::sqrt, log(1 - draw(state, even)) * -2);
  const Expr angle = draw(state, even + 1) * (2 * std::numbers::pi);
  return {scaled(radius * apply(Op::cos, angle)), scaled(radius * apply(Op::sin, angle))};
}

void fill_normal(Recipe& recipe, const View& state, const View& out) {
  const std::int64_t pairs = out.count() / 2;
  const auto [even, odd] = normal_pair(state, index(0) * 2);
  recipe.assign({{out.slice(0, 0, pairs, 2), even}, {out.slice(0, 1, pairs, 2), odd}});
  if (out.count() % 2 != 0) {
    recipe.assign(out.select(0, 2 * pairs),
                  normal_pair(state, cast(number(2 * pairs), TENON_I64))[0]);
  }
}

}  // namespace

void lower_random(Recipe& recipe) {
  const auto [state, out] = operands_of<2>(recipe);
  const View in_order = out.view({out.count()});
  const View flat = in_order ? in_order : recipe.temporary(out.dtype, {out.count()});
  if (recipe.attributes[0] != 0) {
    fill_normal(recipe, state, flat);
  } else {
    recipe.assign(flat, scaled(draw(state, index(0))));
  }
  if (!in_order) copy(recipe, flat.view(out.shape), out);
}

}  // namespace tenon::lowering
