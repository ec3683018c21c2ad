// AdamW and loss scaling.

// Each beta comes as 1 - beta and log(beta), which the host takes in f64: near 1, the f32 beta has
// lost the digits that matter.
KERNEL(adamw)
(Memory grad, Memory parameter, Memory mean, Memory variance, Walk walk, TENSOR(learning_rate),
 TENSOR(step_count), TENSOR(grad_scale), TENSOR(skip), float mean_rate, float log_beta1,
 float variance_rate, float log_beta2, float epsilon, float weight_decay) {
  if (PRESENT(skip) && get_i32(VECTOR(skip), 0) != 0) return;
  const float steps = (float)get_i32(VECTOR(step_count), 0);
  const float mean_debias = -expm1(steps * log_beta1);
  const float variance_debias = -expm1(steps * log_beta2);
  const float rate = get(VECTOR(learning_rate), 0);
  const float scale = PRESENT(grad_scale) ? get(VECTOR(grad_scale), 0) : 1.0f;
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    GLOBAL float* p = (GLOBAL float*)parameter + place.in[1];
    GLOBAL float* m = (GLOBAL float*)mean + place.in[2];
    GLOBAL float* v = (GLOBAL float*)variance + place.in[3];
    const float g = load_float(grad, walk.dtype[0], place.in[0]) * scale;
    const float new_mean = (1.0f - mean_rate) * *m + mean_rate * g;
    const float new_variance = (1.0f - variance_rate) * *v + variance_rate * g * g;
    *m = new_mean;
    *v = new_variance;
    *p = *p * (1.0f - rate * weight_decay) -
         rate * (new_mean / mean_debias) / (sqrt(new_variance / variance_debias) + epsilon);
  }
}

KERNEL(unscale)(Memory grad, Walk walk, TENSOR(scale), TENSOR(overflow)) {
  const float factor = 1.0f / get(VECTOR(scale), 0);
  bool overflowed = false;
  FOR_EACH_ELEMENT(i, walk.count) {
    const i64 index = locate(&walk, i).in[0];
    const float product = load_float(grad, walk.dtype[0], index) * factor;
    store_float(grad, walk.dtype[0], index, product);
    if (!isfinite(product)) overflowed = true;
  }
  if (overflowed) EXCHANGE((GLOBAL int*)overflow + overflow_view.offset, 1);
}

KERNEL(update_loss_scale)
(TENSOR(overflow), TENSOR(scale), TENSOR(streaks), i64 grow_every, float growth, i64 shrink_every,
 float shrinkage) {
  if (THREAD != 0) return;
  const int overflowed = get_i32(VECTOR(overflow), 0) != 0;
  i64 streak = (i64)get_i32(VECTOR(streaks), overflowed) + 1;
  if (streak >= (overflowed ? shrink_every : grow_every)) {
    streak = 0;
    const float changed = get(VECTOR(scale), 0) * (overflowed ? shrinkage : growth);
    if (overflowed) {
      put(VECTOR(scale), 0, fmax(changed, 1.0f));
    } else if (isfinite(changed)) {
      put(VECTOR(scale), 0, changed);
    }
  }
  put_i32(VECTOR(streaks), overflowed, (int)streak);
  put_i32(VECTOR(streaks), 1 - overflowed, 0);
}
