// Reductions for other operators to build on.
#pragma once

#include "axes.hpp"
#include "simd_folds.hpp"

namespace tenon::cpu {

struct Reduction {
  Fold fold;
  // As the operator `fold` has them. The axes have the strides of these four, in this order.
  Operand x, out, index{}, variance{};
  double correction = 0;
  Operand rest{};  // if present, Totals::rest goes here and not into the mean; like `variance`
  Axes kept, folded;
};

// May reorder the axes.
void run(Reduction& reduction);

}  // namespace tenon::cpu
