// The schema of `fold`, which reduces over any axes.
#pragma once

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators {

// The type in which `fold` and `scan` work, from the dtypes of `x` and `out`.
constexpr tenon_dtype accumulator(tenon_dtype x, tenon_dtype out) {
  if (x == TENON_F64 || out == TENON_F64) return TENON_F64;
  return contains(dtypes::floats, x) || contains(dtypes::floats, out) ? TENON_F32 : TENON_I64;
}

namespace fold {
enum Kind : std::uint8_t { sum = 0, product = 1, minimum = 2, maximum = 3, mean = 4 };
inline constexpr OperandSchema operands[]{
    {"x", Access::read, dtypes::reals, any_dimensions},
    {"out", Access::write, dtypes::reals, "*"},
    {"index", Access::write, dtypes::indices, "*", true},
    {"variance", Access::write, dtypes::all_floats, "*", true}};
inline constexpr AttributeSchema attributes[]{{"kind", sum, mean},
                                              {"axes", 0, (1 << max_rank) - 1}};
inline constexpr ScalarSchema scalars[]{{"correction"}};
constexpr const char* rule(const RuleInput& in) {
  const std::int64_t kind = in.attributes[0], axes = in.attributes[1];
  const std::span x = in.shape(0), out = in.shape(1);
  if (axes >> x.size() != 0) return "x lacks one of the axes";
  if (out.size() != x.size()) return "out must have the rank of x";
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < x.size(); ++axis) {
    const bool folded = ((axes >> axis) & 1) != 0;
    if (out[axis] != (folded ? 1 : x[axis])) {
      return "out must have extent 1 on the folded axes, and that of x on the others";
    }
    if (folded) count *= x[axis];
  }
  const bool picks = kind == minimum || kind == maximum;
  if (picks && count == 0) return "an empty axis has no smallest or largest value";
  if (in.has(2) && !picks) return "only a minimum or a maximum has an index";
  if (in.has(2) && !can_index(in.dtype(2), count)) return "the axes are too long for an i32 index";
  if (in.has(3) && kind != mean) return "only a mean has a variance";
  return kind != mean || contains(dtypes::all_floats, in.dtype(1)) ? nullptr : "a mean is a float";
}
inline constexpr Schema schema{
    .name = "fold",
    .meaning =
        "Reduces the N elements along the axes whose bits are set in `axes`; they have extent 1 in "
        "`out`. `kind` 0 to 4: sum, product, minimum, maximum, mean. It works in f64 if `x` or "
        "`out` is f64, else in f32 if either is a float, and else in i64, which wraps. The error "
        "of "
        "a sum must not grow in proportion to N. With N = 0 the sum is 0, the product 1 and the "
        "mean NaN. A minimum or maximum is NaN if any element is; `index` is the first place that "
        "has it, counted in row-major order over the folded axes. `variance` is the sum of the "
        "squared distances from the mean, over `max(N - correction, 0)`. Equal finite values have "
        "exactly that mean, and distance 0.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule};
}  // namespace fold

}  // namespace tenon::hal::operators
