// Rotary position embedding.
#include "lowerings.hpp"

namespace tenon::lowering {

void lower_rope(Recipe& recipe) {
  const auto [x, positions, frequencies, out] = operands_of<4>(recipe);
  const std::int64_t half = frequencies.extent(0);
  const Extents for_all_heads{x.extent(0), 1, half};
  const View cosine = recipe.temporary(TENON_F32, for_all_heads);
  const View sine = recipe.temporary(TENON_F32, for_all_heads);
  const Expr angle = positions.unsqueeze(1).unsqueeze(2) * frequencies;
  recipe.assign({{cosine, apply(Op::cos, angle)}, {sine, apply(Op::sin, angle)}});
  // Both halves in one assignment, since `out` may be `x`.
  const View a = x.slice(2, 0, half), b = x.slice(2, half, half);
  recipe.assign({{out.slice(2, 0, half), a * cosine - b * sine},
                 {out.slice(2, half, half), b * cosine + a * sine}});
}

}  // namespace tenon::lowering
