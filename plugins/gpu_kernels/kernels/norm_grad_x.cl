// Layer norm's gradient for x. Each row leaves its Standard in standards[row, :].
#include "rows.h"

#define PARAMETERS(TENSOR, NUMBER)                                             \
  TENSOR(x) TENSOR(weight) TENSOR(grad_out) TENSOR(grad_x) TENSOR(standards) \
  NUMBER(Index, rows) NUMBER(Index, width) NUMBER(Index, team) NUMBER(f32, epsilon)

KERNEL {
  DECLARE_SCRATCH;
  const Row row = row_of(p.rows, p.width, AS(u32, p.team));
  const Held x = held(row, ROW(x, row.number));
  const Held grad_out = held(row, ROW(grad_out, row.number));
  const Standard standard = row_standard(row, x, true, p.epsilon, scratch);
  f32 sum = 0.0f;
  f32 projection = 0.0f;
  FOR_EACH_CHUNK(first, row) {
    const Values values = VALUES_OF(x);
    const Values grads = VALUES_OF(grad_out);
    const Values weights = load_values(VECTOR(weight), first, row.width);
    FOR_EACH_LANE(i) {
      if (first + i >= row.width) continue;
      const f32 grad = grads.at[i] * weights.at[i];
      sum += grad;
      projection = fma(grad, standardised(values.at[i], standard), projection);
    }
  }
  const f32 mean_grad = TEAM_SUM(sum, row.team) / AS(f32, row.width);
  const f32 mean_projection = TEAM_SUM(projection, row.team) / AS(f32, row.width);
  FOR_EACH_CHUNK(first, row) {
    Values values = VALUES_OF(x);
    const Values grads = VALUES_OF(grad_out);
    const Values weights = load_values(VECTOR(weight), first, row.width);
    FOR_EACH_LANE(i) {
      const f32 along = standardised(values.at[i], standard) * mean_projection;
      values.at[i] = standard.factor * (grads.at[i] * weights.at[i] - mean_grad - along);
    }
    store_values(ROW(grad_x, row.number), first, row.width, values);
  }
  if (row.member == 0 && row.number < p.rows) {
    put(ROW(standards, row.number), 0, standard.centre);
    put(ROW(standards, row.number), 1, standard.rest);
    put(ROW(standards, row.number), 2, standard.factor);
  }
}
