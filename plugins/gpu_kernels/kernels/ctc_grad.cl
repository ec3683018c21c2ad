// A group takes a frame. Every path passes through one state there, so the posterior is a softmax
// over the states, whatever the constants.
#include "ctc.h"

#define PARAMETERS(TENSOR, NUMBER)                                                        \
  TENSOR(log_probs) TENSOR(labels) TENSOR(input_lengths) TENSOR(row_scale) TENSOR(paths) \
  TENSOR(outcomes) TENSOR(grad) NUMBER(Index, max_frames) NUMBER(Index, classes)        \
  NUMBER(u64, blank)

// The log weight of the whole paths through state s at one frame, up to that frame's constant. Both
// directions include the frame's own probability.
DEVICE f32 through(Line forward, Line backward, Index s, Index states, f32 log_prob) {
  if (log_prob == -INFINITY) return -INFINITY;
  return (get(forward, s) - log_prob) + get(backward, states - 1 - s);
}

KERNEL {
  DECLARE_SCRATCH;
  const Index b = GROUP_INDEX / p.max_frames;
  const Index t = GROUP_INDEX % p.max_frames;
  const i64 frames = get_integer(VECTOR(input_lengths), b);
  const i64 outcome = AS(i64, t) < frames ? get_integer(VECTOR(outcomes), b) : AS(i64, ZERO_GRADIENT);
  const Index states = outcome < 0 ? AS(Index, 0) : 2 * AS(Index, outcome) + 1;
  const Line label = ROW(labels, b);
  const Line frame = ROW2(log_probs, b, t);
  const Line forward = ROW3(paths, b, 0, t + 1);
  const Line backward = ROW3(paths, b, 1, AS(Index, frames) - t);

  f32 maximum = -INFINITY;
  for (Index s = THREAD; s < states; s += GROUP) {
    const f32 log_prob = get(frame, class_of(label, s, p.blank));
    maximum = larger(maximum, through(forward, backward, s, states, log_prob));
  }
  maximum = TEAM_MAXIMUM(maximum, GROUP);
  f32 sum = 0.0f;
  for (Index s = THREAD; s < states; s += GROUP) {
    const f32 log_prob = get(frame, class_of(label, s, p.blank));
    sum += exp(through(forward, backward, s, states, log_prob) - maximum);
  }
  // GROUP is even, so the even threads have summed the blanks.
  const f32 total = TEAM_SUM(sum, GROUP);
  const f32 blanks = TEAM_SUM((THREAD & 1) != 0 ? 0.0f : sum, GROUP);

  const f32 scale = row_scale_dtype != 0 ? get(VECTOR(row_scale), b) : 1.0f;
  for (Index c = THREAD; c < p.classes; c += GROUP) {
    f32 result = outcome == NAN_GRADIENT ? NAN : 0.0f;
    if (outcome >= 0) {
      const f32 log_prob = get(frame, c);
      f32 mass = c == p.blank ? blanks : 0.0f;
      for (Index s = 1; s < states; s += 2) {
        if (class_of(label, s, p.blank) != c) continue;
        mass += exp(through(forward, backward, s, states, log_prob) - maximum);
      }
      result = scale * (exp(log_prob) - mass / total);
    }
    put(ROW2(grad, b, t), c, result);
  }
}
