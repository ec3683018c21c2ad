// Matrix products with few rows, and what goes before and after the vendor's GEMM.

// out[batch, m, n] from a[batch, m, k], b[batch, k, n] and bias[batch, n], in any dtypes and
// strides. With few rows the time goes into reading `b`, so that is read once for MATMUL_ROWS rows,
// in runs along whichever axis is closer in memory. A group takes `columns` of out: MATMUL_RUN if
// the runs go along n, else GROUP / MATMUL_RUN. The threads of one column share out k.
KERNEL(matmul)
(TENSOR(a), TENSOR(b), TENSOR(bias), TENSOR(out), i64 m_count, i64 n_count, i64 k_count,
 i64 columns, i64 accumulate) {
  SHARED float partial[MATMUL_ROWS][GROUP];
  const i64 n_tiles = (n_count + columns - 1) / columns;
  const i64 m_tiles = (m_count + MATMUL_ROWS - 1) / MATMUL_ROWS;
  const i64 first_m = GROUP_INDEX % m_tiles * MATMUL_ROWS;
  const i64 first_n = GROUP_INDEX / m_tiles % n_tiles * columns;
  const i64 batch = GROUP_INDEX / m_tiles / n_tiles;
  const int rows = (int)least(MATMUL_ROWS, m_count - first_m);
  const bool along_n = columns == MATMUL_RUN;
  const int shares = along_n ? GROUP / MATMUL_RUN : MATMUL_RUN;
  const int column = along_n ? THREAD % MATMUL_RUN : THREAD / MATMUL_RUN;
  const int share = along_n ? THREAD / MATMUL_RUN : THREAD % MATMUL_RUN;
  const i64 n = first_n + column;

  float sums[MATMUL_ROWS];
  for (int r = 0; r < MATMUL_ROWS; ++r) sums[r] = 0.0f;
  const Line weights = line_of(b, b_view, 1, batch, 0, n);
  for (i64 k = share; k < (n < n_count ? k_count : 0); k += shares) {
    const float weight = get(weights, k);
    const Line inputs = line_of(a, a_view, 1, batch, first_m, k);
#pragma unroll
    for (int r = 0; r < MATMUL_ROWS; ++r) {
      if (r < rows) sums[r] += get(inputs, r) * weight;
    }
  }
  for (int r = 0; r < MATMUL_ROWS; ++r) partial[r][THREAD] = sums[r];
  BARRIER();

  for (int r = share; r < (n < n_count ? rows : 0); r += shares) {
    float sum = 0.0f;
    for (int s = 0; s < shares; ++s) {
      sum += partial[r][along_n ? s * MATMUL_RUN + column : column * MATMUL_RUN + s];
    }
    const Line result = ROW2(out, batch, first_m + r);
    if (PRESENT(bias)) sum += get(ROW(bias, batch), n);
    put(result, n, accumulate ? sum + get(result, n) : sum);
  }
}

// out = product + bias, plus the old out with `accumulate`. `product` may be `out`.
KERNEL(matmul_finish)(Memory product, Memory bias, Memory out, Walk walk, i64 accumulate) {
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    float sum = load_float(product, walk.dtype[0], place.in[0]);
    if (walk.dtype[1] != 0) sum += load_float(bias, walk.dtype[1], place.in[1]);
    if (accumulate) sum += load_float(out, walk.dtype[2], place.in[2]);
    store_float(out, walk.dtype[2], place.in[2], sum);
  }
}

// Turns a convolution into a product: patches[group, row, tap * channels + i] is the input that
// weight[o, tap, i] meets in output row `first_row + row`, which counts frames through the batch.
KERNEL(unfold)
(TENSOR(x), TENSOR(patches), i64 groups, i64 first_row, i64 rows, i64 taps, i64 channels,
 i64 in_frames, i64 out_frames, i64 stride, i64 padding) {
  const i64 width = taps * channels;
  FOR_EACH_ELEMENT(i, groups * rows * width) {
    const i64 column = i % width;
    const i64 row = i / width % rows;
    const i64 group = i / width / rows;
    const i64 batch = (first_row + row) / out_frames;
    const i64 frame = (first_row + row) % out_frames * stride + column / channels - padding;
    const bool inside = frame >= 0 && frame < in_frames;
    put(ROW2(patches, group, row), column,
        inside ? get(ROW2(x, batch, frame), group * channels + column % channels) : 0.0f);
  }
}
