// Each element stays with one thread, so `out` may be `x`.
#include "rows.h"

#define PARAMETERS(TENSOR, NUMBER) \
  TENSOR(x) TENSOR(out) NUMBER(Index, rows) NUMBER(Index, width) NUMBER(Index, team)

KERNEL {
  DECLARE_SCRATCH;
  const Row row = row_of(p.rows, p.width, AS(u32, p.team));
  const Held x = held(row, ROW(x, row.number));
  const f32 maximum = row_maximum(row, x, scratch);
  const f32 sum = row_exp_sum(row, x, maximum, scratch);
  const f32 norm = LOGARITHM != 0 ? log(sum) : 1.0f / sum;
  FOR_EACH_CHUNK(first, row) {
    Values values = VALUES_OF(x);
    FOR_EACH_LANE(i) {
      const f32 shifted = values.at[i] - maximum;
      values.at[i] = LOGARITHM != 0 ? shifted - norm : exp(shifted) * norm;
    }
    store_values(ROW(out, row.number), first, row.width, values);
  }
}
