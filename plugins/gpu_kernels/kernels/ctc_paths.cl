// A group takes one direction of one batch row.
#include "ctc.h"

#define PARAMETERS(TENSOR, NUMBER)                                                              \
  TENSOR(log_probs) TENSOR(labels) TENSOR(input_lengths) TENSOR(label_lengths) TENSOR(loss)   \
  TENSOR(paths) TENSOR(outcomes) TENSOR(status) NUMBER(Index, directions)                     \
  NUMBER(Index, max_frames) NUMBER(Index, classes) NUMBER(Index, max_label) NUMBER(u64, blank) \
  NUMBER(Index, zero_infinity)

DEVICE f32 log_add(f32 a, f32 b, f32 c) {
  const f32 shift = exp_shift(larger(a, larger(b, c)));
  return shift + log(exp(a - shift) + exp(b - shift) + exp(c - shift));
}

KERNEL {
  DECLARE_SCRATCH;
  const Index b = GROUP_INDEX / p.directions;
  const Index direction = GROUP_INDEX % p.directions;
  const bool reversed = direction != 0;
  const Line label = ROW(labels, b);
  const u64 given_frames = AS(u64, get_integer(VECTOR(input_lengths), b));
  const u64 given_count = AS(u64, get_integer(VECTOR(label_lengths), b));
  u32 bad = 0;
  if (given_frames > p.max_frames || given_count > p.max_label) {
    bad = BAD_LENGTH;
  } else if (p.blank >= p.classes) {
    bad = BAD_LABEL;
  }
  Index count = 0;
  for (; bad == 0 && count < given_count && get_integer(label, count) >= 0; ++count) {
    const u64 entry = AS(u64, get_integer(label, count));
    if (entry == p.blank || entry >= p.classes) bad = BAD_LABEL;
  }
  const Index blank = AS(Index, p.blank);
  const Index frames = bad != 0 ? AS(Index, 0) : AS(Index, given_frames);
  const Index states = bad != 0 ? AS(Index, 1) : 2 * count + 1;

  for (Index s = THREAD; s < states; s += GROUP) {
    put(ROW3(paths, b, direction, 0), s, s == 0 ? 0.0f : -INFINITY);
  }
  MEMORY_BARRIER();
  f32 shift = 0.0f;
  f32 taken_off = 0.0f;
  for (Index t = 0; t < frames; ++t) {
    const Line before = ROW3(paths, b, direction, t);
    const Line frame = ROW2(log_probs, b, reversed ? frames - 1 - t : t);
    f32 maximum = -INFINITY;
    for (Index s = THREAD; s < states; s += GROUP) {
      const Index own = reversed ? states - 1 - s : s;
      const Index c = class_of(label, own, blank);
      const bool may_skip = s > 1 && class_of(label, reversed ? own + 2 : own - 2, blank) != c;
      const f32 arriving = log_add(get(before, s), s > 0 ? get(before, s - 1) : -INFINITY,
                                   may_skip ? get(before, s - 2) : -INFINITY);
      const f32 weight = (arriving - shift) + get(frame, c);
      put(ROW3(paths, b, direction, t + 1), s, weight);
      maximum = larger(maximum, weight);
    }
    taken_off += shift;
    shift = exp_shift(TEAM_MAXIMUM(maximum, GROUP));
    MEMORY_BARRIER();
  }

  if (THREAD != 0 || reversed) return;
  const Line last = ROW3(paths, b, 0, frames);
  const f32 ending =
      log_add(get(last, states - 1), states > 1 ? get(last, states - 2) : -INFINITY, -INFINITY);
  const bool impossible = ending == -INFINITY;
  const bool zeroed = bad != 0 || (impossible && p.zero_infinity != 0);
  put(VECTOR(loss), b, zeroed ? 0.0f : 0.0f - (taken_off + ending));
  store_bits(VECTOR(outcomes), b,
             i32_bits(zeroed       ? ZERO_GRADIENT
                      : impossible ? NAN_GRADIENT
                                   : AS(int, count)));
  if (bad != 0) note_bad_data(VECTOR(status), bad, b);
}
