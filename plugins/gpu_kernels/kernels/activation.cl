// Functions of one element, GELU's slope, and rotary positions.

enum { EXP, LOG, SQRT, GELU, GELU_TANH, SILU, AFFINE };

#define ROOT_HALF 0.70710678f
#define ROOT_2_OVER_PI 0.79788456f
#define GELU_CUBIC 0.044715f

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// GELU is x times a gate. Neither form subtracts, so they stay accurate far below 0.
DEVICE float erf_gate(float x) { return 0.5f * erfc(-x * ROOT_HALF); }
DEVICE float tanh_gate(float x) {
  return sigmoid(2.0f * ROOT_2_OVER_PI * (x + GELU_CUBIC * x * x * x));
}

DEVICE float activate(i64 kind, float x, float scale, float offset) {
  if (kind == AFFINE) return scale * x + offset;
  if (kind == EXP) return exp(x);
  if (kind == LOG) return log(x);
  if (kind == SQRT) return sqrt(x);
  if (kind == GELU) return x * erf_gate(x);
  return x * (kind == GELU_TANH ? tanh_gate(x) : sigmoid(x));
}

KERNEL(unary)(Memory x, Memory out, Walk walk, i64 kind, float scale, float offset) {
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    const float value = load_float(x, walk.dtype[0], place.in[0]);
    store_float(out, walk.dtype[1], place.in[1], activate(kind, value, scale, offset));
  }
}

DEVICE float gelu_slope(bool by_tanh, float x) {
  if (!by_tanh) return erf_gate(x) + x * (0.5f * ROOT_2_OVER_PI) * exp(-0.5f * x * x);
  const float gate = tanh_gate(x);
  const float bell = gate * (1.0f - gate);
  if (bell == 0.0f) return gate;  // x^3 may have overflowed
  return gate + bell * 2.0f * ROOT_2_OVER_PI * (x + 3.0f * GELU_CUBIC * x * x * x);
}

KERNEL(gelu_backward)(Memory x, Memory grad_out, Memory grad_x, Walk walk, i64 by_tanh) {
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    const float slope = gelu_slope(by_tanh, load_float(x, walk.dtype[0], place.in[0]));
    store_float(grad_x, walk.dtype[2], place.in[2],
                slope * load_float(grad_out, walk.dtype[1], place.in[1]));
  }
}

// A thread turns whole pairs, so `out` may be `x`.
KERNEL(rope)
(TENSOR(x), TENSOR(positions), TENSOR(frequencies), TENSOR(out), i64 tokens, i64 heads, i64 pairs) {
  FOR_EACH_ELEMENT(i, tokens * heads * pairs) {
    const i64 j = i % pairs;
    const i64 h = i / pairs % heads;
    const i64 t = i / pairs / heads;
    const float angle = (float)get_i32(VECTOR(positions), t) * get(VECTOR(frequencies), j);
    const float cosine = cos(angle);
    const float sine = sin(angle);
    const float a = get(ROW2(x, t, h), j);
    const float b = get(ROW2(x, t, h), j + pairs);
    put(ROW2(out, t, h), j, a * cosine - b * sine);
    put(ROW2(out, t, h), j + pairs, b * cosine + a * sine);
  }
}
