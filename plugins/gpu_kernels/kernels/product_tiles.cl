// Any product. A group takes TILE by TILE of the result, and passes DEPTH of k through shared
// memory at a time. A thread keeps TALL by WIDE sums in registers.
#include "product.h"

#define PARAMETERS PRODUCT_PARAMETERS

#define TALL 8
#define WIDE 4
#define SIDE (DEPTH * PITCH)

DEVICE Value shared_value(u32 i, Scratch scratch) {
  const u32 high = size_of(VALUE_DTYPE) > 4 ? SCRATCH(SCRATCH_WORDS - 2 * SIDE + i) : 0u;
  return value_of(AS(u64, high) << 32 | SCRATCH(i));
}

// Copies a tile to [k, place] from `start` on, with zeros past its edges. `line` goes along k, and
// neighbouring threads go along whichever axis is closer in memory.
DEVICE void stage(Line line, Index pitch, Index places, Index depth, u32 start, Scratch scratch) {
  const bool along_k = line.stride <= pitch;
  for (u32 i = THREAD; i < TILE * DEPTH; i += GROUP) {
    const u32 k = along_k ? i % DEPTH : i / TILE;
    const u32 place = along_k ? i / DEPTH : i % TILE;
    Value value = 0;
    if (k < depth && place < places) {
      value = get(line_of(line.memory, line.dtype, place * pitch, line.stride), k);
    }
    const u32 slot = start + k * PITCH + place;
    const u64 bits = value_bits(value);
    SCRATCH(slot) = AS(u32, bits);
    if (size_of(VALUE_DTYPE) > 4) SCRATCH(SCRATCH_WORDS - 2 * SIDE + slot) = AS(u32, bits >> 32);
  }
}

KERNEL {
  DECLARE_SCRATCH;
  const Index across = ceil_div(p.n, TILE);
  const Index down = ceil_div(p.m, TILE);
  const Index left = GROUP_INDEX % across * TILE;
  const Index top = GROUP_INDEX / across % down * TILE;
  const Index batch = GROUP_INDEX / across / down;
  const u32 own_top = THREAD / (TILE / WIDE) * TALL;
  const u32 own_left = THREAD % (TILE / WIDE) * WIDE;
  const bool has_work = top + own_top < p.m && left + own_left < p.n;

  Value sums[TALL][WIDE];
  UNROLL for (int r = 0; r < TALL; ++r) {
    UNROLL for (int c = 0; c < WIDE; ++c) sums[r][c] = 0;
  }
  for (Index first = 0; first < p.k; first += DEPTH) {
    const Index a_start = batch * STRIDE(a, 0) + top * STRIDE(a, 1) + first * STRIDE(a, 2);
    const Index b_start = batch * STRIDE(b, 0) + first * STRIDE(b, 1) + left * STRIDE(b, 2);
    stage(LINE_FROM(a, a_start, STRIDE(a, 2)), STRIDE(a, 1), p.m - top, p.k - first, 0, scratch);
    stage(LINE_FROM(b, b_start, STRIDE(b, 1)), STRIDE(b, 2), p.n - left, p.k - first, SIDE,
          scratch);
    BARRIER();
    for (u32 k = 0; k < (has_work ? DEPTH : 0); ++k) {
      UNROLL for (int r = 0; r < TALL; ++r) {
        const Value factor = shared_value(k * PITCH + own_top + r, scratch);
        UNROLL for (int c = 0; c < WIDE; ++c) {
          const Value weight = shared_value(SIDE + k * PITCH + own_left + c, scratch);
          sums[r][c] = MULTIPLY_ADD(factor, weight, sums[r][c]);
        }
      }
    }
    BARRIER();
  }

  // The sums move up a row each time, since registers cannot be indexed.
  for (Index row = top + own_top; row < least(p.m, top + own_top + TALL); ++row) {
    UNROLL for (int c = 0; c < WIDE; ++c) {
      if (left + own_left + c < p.n) FINISH(sums[0][c], batch, row, left + own_left + c);
      UNROLL for (int r = 1; r < TALL; ++r) sums[r - 1][c] = sums[r][c];
    }
  }
}
