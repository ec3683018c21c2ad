// Cross entropy's statistics over a range of the classes.
#include "rows.h"

#define PARAMETERS(TENSOR, NUMBER)                                                        \
  TENSOR(logits) TENSOR(labels) TENSOR(row_max) TENSOR(row_sum) TENSOR(label_logit)     \
  TENSOR(status) NUMBER(Index, rows) NUMBER(Index, width) NUMBER(Index, team)           \
  NUMBER(i64, class_offset) NUMBER(i64, class_count) NUMBER(i64, ignored)

KERNEL {
  DECLARE_SCRATCH;
  Row row = row_of(p.rows, p.width, AS(u32, p.team));
  const i64 label = row.number < p.rows ? get_integer(VECTOR(labels), row.number) : p.ignored;
  const bool counts = label != p.ignored && label >= 0 && label < p.class_count;
  if (!counts) row.width = 0;
  const Held logits = held(row, ROW(logits, row.number));
  const f32 maximum = row_maximum(row, logits, scratch);
  const f32 sum = row_exp_sum(row, logits, exp_shift(maximum), scratch);
  if (row.member != 0 || row.number >= p.rows) return;
  if (!counts && label != p.ignored) note_bad_data(VECTOR(status), BAD_LABEL, row.number);
  const u64 column = AS(u64, label) - AS(u64, p.class_offset);
  put(VECTOR(row_max), row.number, counts ? maximum : 0.0f);
  put(VECTOR(row_sum), row.number, counts ? sum : 1.0f);
  put(VECTOR(label_logit), row.number,
      column < row.width ? get(logits.line, AS(Index, column)) : 0.0f);
}
