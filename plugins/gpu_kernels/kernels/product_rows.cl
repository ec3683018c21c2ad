// A product of f16, bf16 or f32 with up to ROWS rows. The time goes into reading `b`, so that is
// read once, in chunks along k. A team shares out k for COLUMNS columns.
#include "product.h"

#define PARAMETERS(TENSOR, NUMBER) \
  PRODUCT_PARAMETERS(TENSOR, NUMBER) NUMBER(Index, batches) NUMBER(Index, team)

// Padded against conflicts between banks.
#define PARTIAL(row, column, thread) SCRATCH(((row) * COLUMNS + (column)) * (GROUP + 1) + (thread))

KERNEL {
  DECLARE_SCRATCH;
  const u32 team = AS(u32, p.team);
  const u32 member = THREAD & (team - 1);
  const Index sets = ceil_div(p.n, COLUMNS);
  const Index first_column = THREAD_INDEX / team % sets * COLUMNS;
  const Index batch = THREAD_INDEX / team / sets;
  const Index depth = batch < p.batches ? p.k : AS(Index, 0);

  f32 sums[ROWS][COLUMNS];
  UNROLL for (int r = 0; r < ROWS; ++r) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = 0.0f;
  }
  for (Index first = member * WIDTH; first < depth; first += team * WIDTH) {
    Packed loaded[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      const Index column = least(first_column + c, p.n - 1);
      const Line line = LINE_FROM(b, batch * STRIDE(b, 0) + column * STRIDE(b, 2), STRIDE(b, 1));
      loaded[c] = load_packed(line, first, depth);
    }
    Values weights[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; ++c) weights[c] = values_in(loaded[c], b_dtype);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      if (r >= p.m) continue;
      const Values inputs = load_values(ROW2(a, batch, r), first, depth);
      UNROLL for (int c = 0; c < COLUMNS; ++c) {
        FOR_EACH_LANE(i) sums[r][c] = fma(inputs.at[i], weights[c].at[i], sums[r][c]);
      }
    }
  }
  UNROLL for (int r = 0; r < ROWS; ++r) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) PARTIAL(r, c, THREAD) = WORD_OF_F32(sums[r][c]);
  }
  BARRIER();

  for (u32 result = member; result < p.m * COLUMNS; result += team) {
    const u32 row = result / COLUMNS;
    const u32 c = result % COLUMNS;
    if (batch >= p.batches || first_column + c >= p.n) continue;
    f32 sum = 0.0f;
    for (u32 t = 0; t < team; ++t) sum += F32_OF_WORD(PARTIAL(row, c, THREAD - member + t));
    FINISH(sum, batch, row, first_column + c);
  }
}
