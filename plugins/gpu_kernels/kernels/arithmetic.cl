// Elementwise operators of two operands.

enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, MINIMUM, MAXIMUM, EQUAL, LESS };

DEVICE float apply_to_floats(i64 kind, float a, float b) {
  if (kind == ADD) return a + b;
  if (kind == SUBTRACT) return a - b;
  if (kind == MULTIPLY) return a * b;
  if (kind == DIVIDE) return a / b;
  return kind == MINIMUM ? smaller(a, b) : larger(a, b);
}

// In unsigned arithmetic, which wraps.
DEVICE u64 apply_to_integers(i64 kind, i64 a, i64 b) {
  if (kind == ADD) return (u64)a + (u64)b;
  if (kind == SUBTRACT) return (u64)a - (u64)b;
  if (kind == MULTIPLY) return (u64)a * (u64)b;
  if (kind == EQUAL) return a == b;
  if (kind == LESS) return a < b;
  return (u64)(kind == MINIMUM ? least(a, b) : most(a, b));
}

DEVICE i64 load_i32_or_i64(Memory memory, int dtype, i64 index) {
  return dtype == I32 ? (i64)((GLOBAL int*)memory)[index] : ((GLOBAL i64*)memory)[index];
}

KERNEL(binary)(Memory a, Memory b, Memory out, Walk walk, i64 kind) {
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    if (is_float(walk.dtype[0])) {
      const float left = load_float(a, walk.dtype[0], place.in[0]);
      const float right = load_float(b, walk.dtype[1], place.in[1]);
      if (kind >= EQUAL) {
        out[place.in[2]] = kind == EQUAL ? left == right : left < right;
      } else {
        store_float(out, walk.dtype[2], place.in[2], apply_to_floats(kind, left, right));
      }
    } else {
      const i64 left = load_i32_or_i64(a, walk.dtype[0], place.in[0]);
      const i64 right = load_i32_or_i64(b, walk.dtype[1], place.in[1]);
      store_bits(out, walk.dtype[2], place.in[2], apply_to_integers(kind, left, right));
    }
  }
}

// The commonest case, contiguous f32 arithmetic, with the least to pass and to decide.
KERNEL(binary_dense)(Memory a, Memory b, Memory out, DenseBinary task) {
  const i64 i = GROUP_INDEX * GROUP + THREAD;
  if (i >= task.count_and_kind / DENSE_KINDS) return;
  ((GLOBAL float*)out)[task.offset[2] + i] =
      apply_to_floats(task.count_and_kind % DENSE_KINDS, ((GLOBAL float*)a)[task.offset[0] + i],
                      ((GLOBAL float*)b)[task.offset[1] + i]);
}

KERNEL(select)(Memory condition, Memory a, Memory b, Memory out, Walk walk) {
  const int dtype = walk.dtype[3];
  FOR_EACH_ELEMENT(i, walk.count) {
    const Place place = locate(&walk, i);
    const u64 bits = condition[place.in[0]] ? load_bits(a, dtype, place.in[1])
                                            : load_bits(b, dtype, place.in[2]);
    store_bits(out, dtype, place.in[3], bits);
  }
}
