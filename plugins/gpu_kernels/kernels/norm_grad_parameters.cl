// Layer norm's gradients for its weight and bias. A thread sums a chunk of columns over one part of
// the rows, into row `part` of the results.
#include "rows.h"

#define PARAMETERS(TENSOR, NUMBER)                                                          \
  TENSOR(x) TENSOR(grad_out) TENSOR(standards) TENSOR(grad_weight) TENSOR(grad_bias)      \
  NUMBER(Index, rows) NUMBER(Index, width) NUMBER(Index, parts) NUMBER(Index, part_size)

KERNEL {
  const Index chunks = ceil_div(p.width, WIDTH);
  const Index first = THREAD_INDEX % chunks * WIDTH;
  const Index part = THREAD_INDEX / chunks;
  if (part >= p.parts) return;
  Values weight_sums;
  Values bias_sums;
  FOR_EACH_LANE(i) weight_sums.at[i] = bias_sums.at[i] = 0.0f;
  for (Index row = part * p.part_size; row < least(p.rows, (part + 1) * p.part_size); ++row) {
    const Values values = load_values(ROW(x, row), first, p.width);
    const Values grads = load_values(ROW(grad_out, row), first, p.width);
    Standard standard;
    standard.centre = get(ROW(standards, row), 0);
    standard.rest = get(ROW(standards, row), 1);
    standard.factor = get(ROW(standards, row), 2);
    FOR_EACH_LANE(i) {
      weight_sums.at[i] = fma(grads.at[i], standardised(values.at[i], standard), weight_sums.at[i]);
      bias_sums.at[i] += grads.at[i];
    }
  }
  store_values(ROW(grad_weight, part), first, p.width, weight_sums);
  store_values(ROW(grad_bias, part), first, p.width, bias_sums);
}
