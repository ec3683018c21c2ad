// The gradients of layer norm.

// A group takes a row, and leaves its Standard in statistics[row, :].
KERNEL(norm_grad_x)
(TENSOR(x), TENSOR(weight), TENSOR(grad_out), TENSOR(grad_x), TENSOR(statistics), i64 width,
 float epsilon) {
  SHARED float scratch[SCRATCH];
  const Line row = ROW(x, GROUP_INDEX);
  const Line grads = ROW(grad_out, GROUP_INDEX);
  const Standard standard = row_standard(row, width, true, epsilon, scratch);
  float sum = 0.0f;
  float projection = 0.0f;
  for (i64 n = THREAD; n < width; n += GROUP) {
    const float grad = get(grads, n) * get(VECTOR(weight), n);
    sum += grad;
    projection += grad * standardised(get(row, n), standard);
  }
  const float mean_grad = group_sum(sum, scratch) / (float)width;
  const float mean_projection = group_sum(projection, scratch) / (float)width;
  for (i64 n = THREAD; n < width; n += GROUP) {
    const float grad = get(grads, n) * get(VECTOR(weight), n);
    const float along = standardised(get(row, n), standard) * mean_projection;
    put(ROW(grad_x, GROUP_INDEX), n, standard.factor * (grad - mean_grad - along));
  }
  if (THREAD == 0) {
    put(ROW(statistics, GROUP_INDEX), 0, standard.centre);
    put(ROW(statistics, GROUP_INDEX), 1, standard.rest);
    put(ROW(statistics, GROUP_INDEX), 2, standard.factor);
  }
}

// A group takes MAX_LANES neighbouring columns.
KERNEL(norm_grad_parameters)
(TENSOR(x), TENSOR(grad_out), TENSOR(statistics), TENSOR(grad_weight), TENSOR(grad_bias), i64 rows,
 i64 width) {
  SHARED float scratch[SCRATCH];
  const i64 n = GROUP_INDEX * MAX_LANES + THREAD % MAX_LANES;
  float weight_sum = 0.0f;
  float bias_sum = 0.0f;
  for (i64 r = THREAD / MAX_LANES; r < (n < width ? rows : 0); r += GROUP / MAX_LANES) {
    const float grad = get(ROW(grad_out, r), n);
    const Line known = ROW(statistics, r);
    const Standard standard = {get(known, 0), get(known, 1), get(known, 2)};
    weight_sum += grad * standardised(get(ROW(x, r), n), standard);
    bias_sum += grad;
  }
  weight_sum = lane_sum(weight_sum, MAX_LANES, scratch);
  bias_sum = lane_sum(bias_sum, MAX_LANES, scratch);
  if (THREAD < MAX_LANES && n < width) {
    put(VECTOR(grad_weight), n, weight_sum);
    put(VECTOR(grad_bias), n, bias_sum);
  }
}
