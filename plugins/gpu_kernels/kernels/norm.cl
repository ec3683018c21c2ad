// Layer norm, and RMS norm, which is the one that is not CENTRED.
#include "rows.h"

#define PARAMETERS(TENSOR, NUMBER)                                                            \
  TENSOR(x) TENSOR(weight) TENSOR(bias) TENSOR(out) NUMBER(Index, rows) NUMBER(Index, width) \
  NUMBER(Index, team) NUMBER(f32, epsilon)

KERNEL {
  DECLARE_SCRATCH;
  const Row row = row_of(p.rows, p.width, AS(u32, p.team));
  const Held x = held(row, ROW(x, row.number));
  const Held weight = held(row, VECTOR(weight));
  const Standard standard = row_standard(row, x, CENTRED != 0, p.epsilon, scratch);
  FOR_EACH_CHUNK(first, row) {
    Values values = VALUES_OF(x);
    const Values weights = VALUES_OF(weight);
    FOR_EACH_LANE(i) values.at[i] = standardised(values.at[i], standard) * weights.at[i];
    if (bias_dtype != 0) {
      const Values biases = load_values(VECTOR(bias), first, row.width);
      FOR_EACH_LANE(i) values.at[i] += biases.at[i];
    }
    store_values(ROW(out, row.number), first, row.width, values);
  }
}
