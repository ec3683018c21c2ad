// Choosing a token. Weights are integers, so that their running sums are exact on any device.
#include <bit>
#include <cmath>

#include "lowerings.hpp"

namespace tenon::lowering {

void lower_sample(Recipe& recipe) {
  const View logits = recipe.operands[0];
  const auto column = [&](std::size_t operand) { return recipe.operands[operand].unsqueeze(1); };
  const View temperature = column(1), top_k = column(2), top_p = column(3), token = column(6);
  const Extents &shape = logits.shape, &each_row = token.shape;
  const std::int64_t tokens = logits.extent(1);
  if (tokens == 0) return recipe.assign(token, -1);

  const View ranked = recipe.temporary(TENON_F32, shape);
  const View order = recipe.temporary(TENON_I32, shape);
  const View numbers = recipe.evaluate(shape, select(equal(logits, logits), logits, -infinity));
  recipe.call(schemas::sort::schema, {numbers, ranked, order}, {1, 1});
  const View best = ranked.slice(1, 0, 1);

  // The argmax is the draw from a `top_k` of 1.
  const View kept = recipe.temporary(TENON_I32, each_row);
  const View sharpness = recipe.temporary(TENON_F32, each_row);
  const Expr limit = select(top_k > 0, top_k, std::numeric_limits<std::int32_t>::max());
  recipe.assign({{kept, select((temperature > 0) & is_finite(best), limit, 1)},
                 {sharpness, 1 / minimum(maximum(temperature, 1e-37), 1e37)}});

  // The best token's weight is as large as the total has room for.
  const int spare_bits = 62 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(tokens)));
  const Expr unit = scalar(TENON_F32, fixed({.real = std::ldexp(1.0, spare_bits)}));
  const Expr rank = index(1, TENON_I32);
  const Expr share = select(equal(rank, 0), 1, exp((ranked - best) * sharpness));
  const View weights =
      recipe.evaluate(shape, select(rank < kept, apply(Op::ceil, share * unit), 0), TENON_I64);
  const View running = recipe.temporary(TENON_I64, shape);
  const View total = running.slice(1, tokens - 1, 1);
  running_sum(recipe, weights, 1, running);
  const Expr surplus = (top_p < 1) & (rank > 0) & (running - weights >= top_p * total);
  recipe.assign(weights, select(surplus, 0, weights));

  put(recipe, schemas::put::set, weights, 1, order, running);
  running_sum(recipe, running, 1, running);
  const Expr drawn = cast(uniform(column(4), column(5), 0) * total, TENON_I64);
  const View mark = recipe.evaluate(each_row, minimum(drawn, total - 1));
  fold(recipe, schemas::fold::sum, recipe.evaluate(shape, running <= mark), token);
  recipe.assign(token, select(best > -infinity, token, -1));
}

}  // namespace tenon::lowering
