// Reductions over one axis, and softmax.

enum { SUM, MAX, SUM_OF_SQUARES };

// x[a, n, b] becomes out[a, part, b], where each of `parts` covers `part_size` values of n. A group
// takes one part of `lanes` neighbouring columns b.
KERNEL(reduce)
(TENSOR(x), TENSOR(out), i64 count, i64 columns, i64 parts, i64 part_size, i64 lanes, i64 kind) {
  SHARED float scratch[SCRATCH];
  const i64 tiles = (columns + lanes - 1) / lanes;
  const i64 b = GROUP_INDEX % tiles * lanes + (THREAD & (lanes - 1));
  const i64 part = GROUP_INDEX / tiles % parts;
  const i64 a = GROUP_INDEX / tiles / parts;
  const Line column = line_of(x, x_view, 1, a, 0, b);
  const i64 end = b < columns ? least(count, (part + 1) * part_size) : 0;
  float result = kind == MAX ? -INFINITY : 0.0f;
  for (i64 n = part * part_size + THREAD / (int)lanes; n < end; n += GROUP / (int)lanes) {
    const float value = get(column, n);
    result = combine(kind == MAX, result, kind == SUM_OF_SQUARES ? value * value : value);
  }
  result = lane_reduce(kind == MAX, result, (int)lanes, scratch);
  if (THREAD < lanes && b < columns) put(ROW2(out, a, part), b, result);
}

// A group takes a row. Each element stays with one thread, so `out` may be `x`.
KERNEL(softmax)(TENSOR(x), TENSOR(out), i64 width, i64 logarithm) {
  SHARED float scratch[SCRATCH];
  const Line row = ROW(x, GROUP_INDEX);
  const float maximum = row_maximum(row, width, scratch);
  const float sum = row_exp_sum(row, width, maximum, scratch);
  for (i64 n = THREAD; n < width; n += GROUP) {
    const float shifted = get(row, n) - maximum;
    put(ROW(out, GROUP_INDEX), n, logarithm ? shifted - log(sum) : exp(shifted) / sum);
  }
}
