// Connectionist temporal classification. A label of length l has 2 l + 1 states: blanks at the even
// ones and its entries at the odd ones.
//
// paths[b, direction, t, s] is the log weight of the paths that are in state s after t frames, less
// a constant of that frame which keeps the numbers small. Direction 1 is direction 0 on the
// reversed frames and label.

// outcomes[b] is the length of the label, or one of these.
enum { ZERO_GRADIENT = -1, NAN_GRADIENT = -2 };

DEVICE float log_add(float a, float b, float c) {
  const float shift = exp_shift(larger(a, larger(b, c)));
  return shift + log(exp(a - shift) + exp(b - shift) + exp(c - shift));
}

// A group takes one direction of one batch row.
KERNEL(ctc_paths)
(TENSOR(log_probs), TENSOR(labels), TENSOR(input_lengths), TENSOR(label_lengths), TENSOR(loss),
 TENSOR(paths), TENSOR(outcomes), TENSOR(status), i64 directions, i64 max_frames, i64 classes,
 i64 max_label, i64 blank, i64 zero_infinity) {
  SHARED float scratch[SCRATCH];
  const i64 b = GROUP_INDEX / directions;
  const i64 reversed = GROUP_INDEX % directions;
  Line label = ROW(labels, b);
  const i64 given_frames = get_i32(VECTOR(input_lengths), b);
  const i64 given_count = get_i32(VECTOR(label_lengths), b);
  int bad = 0;
  if (given_frames < 0 || given_frames > max_frames || given_count < 0 || given_count > max_label) {
    bad = BAD_LENGTH;
  } else if (blank < 0 || blank >= classes) {
    bad = BAD_LABEL;
  }
  i64 count = 0;
  for (; bad == 0 && count < given_count && get_i32(label, count) >= 0; ++count) {
    if (get_i32(label, count) == blank || get_i32(label, count) >= classes) bad = BAD_LABEL;
  }
  const i64 frames = bad ? 0 : given_frames;
  const i64 states = bad ? 1 : 2 * count + 1;
  if (reversed) {
    label.first = index_in(label, count - 1);
    label.stride = -label.stride;
  }

  for (i64 s = THREAD; s < states; s += GROUP) {
    put(ROW3(paths, b, reversed, 0), s, s == 0 ? 0.0f : -INFINITY);
  }
  BARRIER();
  float shift = 0.0f;
  float taken_off = 0.0f;
  for (i64 t = 0; t < frames; ++t) {
    const Line before = ROW3(paths, b, reversed, t);
    const Line frame = ROW2(log_probs, b, reversed ? frames - 1 - t : t);
    float maximum = -INFINITY;
    for (i64 s = THREAD; s < states; s += GROUP) {
      const i64 c = (s & 1) ? get_i32(label, s / 2) : blank;
      const bool may_skip = (s & 1) && s > 1 && get_i32(label, s / 2 - 1) != c;
      const float arriving = log_add(get(before, s), s > 0 ? get(before, s - 1) : -INFINITY,
                                     may_skip ? get(before, s - 2) : -INFINITY);
      const float weight = (arriving - shift) + get(frame, c);
      put(ROW3(paths, b, reversed, t + 1), s, weight);
      maximum = larger(maximum, weight);
    }
    taken_off += shift;
    shift = exp_shift(group_max(maximum, scratch));
  }

  if (THREAD == 0 && !reversed) {
    const Line last = ROW3(paths, b, 0, frames);
    const float ending =
        log_add(get(last, states - 1), states > 1 ? get(last, states - 2) : -INFINITY, -INFINITY);
    const bool impossible = ending == -INFINITY;
    const bool zeroed = bad || (impossible && zero_infinity);
    put(VECTOR(loss), b, zeroed ? 0.0f : 0.0f - (taken_off + ending));
    put_i32(VECTOR(outcomes), b, zeroed ? ZERO_GRADIENT : impossible ? NAN_GRADIENT : (int)count);
    if (bad) note_bad_data(VECTOR(status), bad, b);
  }
}

// The log weight of the whole paths through state s at one frame, up to that frame's constant. Both
// directions include the frame's own probability.
DEVICE float through(Line forward, Line backward, i64 s, i64 states, float log_prob) {
  if (log_prob == -INFINITY) return -INFINITY;
  return (get(forward, s) - log_prob) + get(backward, states - 1 - s);
}

// A group takes a frame. Every path passes through one state there, so the posterior is a softmax
// over the states, whatever the constants.
KERNEL(ctc_grad)
(TENSOR(log_probs), TENSOR(labels), TENSOR(input_lengths), TENSOR(row_scale), TENSOR(paths),
 TENSOR(outcomes), TENSOR(grad), i64 max_frames, i64 classes, i64 blank) {
  SHARED float scratch[SCRATCH];
  const i64 b = GROUP_INDEX / max_frames;
  const i64 t = GROUP_INDEX % max_frames;
  const i64 frames = get_i32(VECTOR(input_lengths), b);
  const i64 outcome = t < frames ? get_i32(VECTOR(outcomes), b) : ZERO_GRADIENT;
  const i64 states = outcome < 0 ? 0 : 2 * outcome + 1;
  const Line label = ROW(labels, b);
  const Line frame = ROW2(log_probs, b, t);
  const Line forward = ROW3(paths, b, 0, t + 1);
  const Line backward = ROW3(paths, b, 1, frames - t);

  float maximum = -INFINITY;
  for (i64 s = THREAD; s < states; s += GROUP) {
    const float log_prob = get(frame, (s & 1) ? get_i32(label, s / 2) : blank);
    maximum = larger(maximum, through(forward, backward, s, states, log_prob));
  }
  maximum = group_max(maximum, scratch);
  float sum = 0.0f;
  for (i64 s = THREAD; s < states; s += GROUP) {
    const float log_prob = get(frame, (s & 1) ? get_i32(label, s / 2) : blank);
    sum += exp(through(forward, backward, s, states, log_prob) - maximum);
  }
  // GROUP is even, so the even threads have summed the blanks.
  const float total = group_sum(sum, scratch);
  const float blanks = group_sum((THREAD & 1) ? 0.0f : sum, scratch);

  const float scale = PRESENT(row_scale) ? get(VECTOR(row_scale), b) : 1.0f;
  for (i64 c = THREAD; c < classes; c += GROUP) {
    float result = outcome == NAN_GRADIENT ? NAN : 0.0f;
    if (outcome >= 0) {
      const float log_prob = get(frame, c);
      float mass = c == blank ? blanks : 0.0f;
      for (i64 i = 0; i < outcome; ++i) {
        if (get_i32(label, i) != c) continue;
        mass += exp(through(forward, backward, 2 * i + 1, states, log_prob) - maximum);
      }
      result = scale * (exp(log_prob) - mass / total);
    }
    put(ROW2(grad, b, t), c, result);
  }
}
