// Layer, RMS and group norm. The variance is taken in a second pass, around the mean.

// A group takes a row. RMS norm is the one that is not `centred`.
KERNEL(row_norm)
(TENSOR(x), TENSOR(weight), TENSOR(bias), TENSOR(out), i64 width, i64 centred, float epsilon) {
  SHARED float scratch[SCRATCH];
  const Line row = ROW(x, GROUP_INDEX);
  const Standard standard = row_standard(row, width, centred != 0, epsilon, scratch);
  for (i64 n = THREAD; n < width; n += GROUP) {
    const float value = standardised(get(row, n), standard) * get(VECTOR(weight), n);
    put(ROW(out, GROUP_INDEX), n, PRESENT(bias) ? value + get(VECTOR(bias), n) : value);
  }
}

// A set is `channels` neighbouring channels, which are normalised together. A group takes `lanes`
// neighbouring sets of one batch row, so that it reads runs of memory even when sets are narrow.
KERNEL(group_norm)
(TENSOR(x), TENSOR(weight), TENSOR(bias), TENSOR(lengths), TENSOR(out), TENSOR(status), i64 frames,
 i64 sets, i64 channels, i64 lanes, float epsilon) {
  SHARED float scratch[SCRATCH];
  const i64 tiles = (sets + lanes - 1) / lanes;
  const i64 b = GROUP_INDEX / tiles;
  const i64 set = GROUP_INDEX % tiles * lanes + (THREAD & (lanes - 1));
  i64 valid = PRESENT(lengths) ? get_i32(VECTOR(lengths), b) : frames;
  if (valid < 0 || valid > frames) {
    if (THREAD == 0) note_bad_data(VECTOR(status), BAD_LENGTH, b);
    valid = 0;
  }
  const i64 count = set < sets ? valid * channels : 0;
  const int first = THREAD / (int)lanes;
  const int stride = GROUP / (int)lanes;

  // As in row_standard.
  const float origin = count > 0 ? get(ROW2(x, b, 0), set * channels) : 0.0f;
  float sum = 0.0f;
  for (i64 i = first; i < count; i += stride) {
    sum += get(ROW2(x, b, i / channels), set * channels + i % channels) - origin;
  }
  const float centre = origin + lane_sum(sum, (int)lanes, scratch) / (float)count;
  float squares = 0.0f;
  sum = 0.0f;
  for (i64 i = first; i < count; i += stride) {
    const float distance = get(ROW2(x, b, i / channels), set * channels + i % channels) - centre;
    sum += distance;
    squares += distance * distance;
  }
  sum = lane_sum(sum, (int)lanes, scratch);
  squares = lane_sum(squares, (int)lanes, scratch);
  const Standard standard = standard_of(centre, sum, squares, count, epsilon);
  for (i64 i = first; i < (set < sets ? frames * channels : 0); i += stride) {
    const i64 t = i / channels;
    const i64 c = set * channels + i % channels;
    float value = 0.0f;
    if (t < valid) {
      value = standardised(get(ROW2(x, b, t), c), standard) * get(VECTOR(weight), c);
      value += get(VECTOR(bias), c);
    }
    put(ROW2(out, b, t), c, value);
  }
}
