// Tiles of 16-bit rows in shared memory, and their products on tensor cores. A row is padded with
// zeros to DEPTH elements. The kernel defines DEPTH, STEP and ELEMENT, which is the dtype.
//
// A warp owns 16 rows. In a result, a thread holds [block][2 * half + i]: the element of its row
// `half` in column 8 * block + PAIR + i.
#include "tensor_cores.h"

#define LANE (THREAD % 32)
#define PAIR (THREAD % 4 * 2)
#define OWN_ROW(half) (THREAD / 32 * 16 + LANE / 4 + 8 * (half))
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define ANY_IN_WARP(condition) (__any_sync(0xffffffffu, condition) != 0)

// In words. The padding puts neighbouring rows in different banks.
#define PITCH (DEPTH / 2 + 4)
#define TILE_WORDS (STEP * PITCH)
// A thread fetches the same chunk of every so many rows.
#define CHUNK_FIRST (THREAD % (DEPTH / 8) * 8)
#define CHUNK_ROW (THREAD / (DEPTH / 8))
#define ROWS_AT_ONCE (GROUP / (DEPTH / 8))
#define CHUNK_IN(tile, turn) \
  ((tile) + (CHUNK_ROW + (turn) * ROWS_AT_ONCE) * PITCH + CHUNK_FIRST / 2)

// Starts to fetch this thread's chunk of a line, with zeros from `end` on.
DEVICE void fetch_chunk(u32* target, Line line, Index end) {
  if (is_wide(line, CHUNK_FIRST, end)) return start_copy(target, address_in(line, CHUNK_FIRST));
  const Packed loaded = load_packed(line, CHUNK_FIRST, end);
  EACH(w, 4) target[w] = loaded.words[w];
}

// The same for a tile, from `count` lines that lie `pitch` elements apart.
DEVICE void fetch_tile(u32* tile, Line first, Index pitch, Index count, Index end) {
  Line line = line_of(first.memory, ELEMENT, CHUNK_ROW * pitch, first.stride);
  const u64 bytes = AS(u64, pitch) * (2 * ROWS_AT_ONCE);
  if (count >= STEP && is_wide(line, CHUNK_FIRST, end)) {
    EACH(turn, STEP / ROWS_AT_ONCE) {
      start_copy(CHUNK_IN(tile, turn), line.memory + 2 * CHUNK_FIRST + turn * bytes);
    }
    return;
  }
  ROLLED for (u32 turn = 0; turn < STEP / ROWS_AT_ONCE; ++turn, line.memory += bytes) {
    fetch_chunk(CHUNK_IN(tile, turn), line, CHUNK_ROW + turn * ROWS_AT_ONCE < count ? end : 0);
  }
}

// A warp's own rows, as the left operand of products.
STRUCT(Left) { u32 at[DEPTH / 16][4]; };
STRUCT(Scores) { f32 at[STEP / 8][4]; };
STRUCT(Sums) { f32 at[DEPTH / 8][4]; };

DEVICE Left left_in(const u32* rows) {
  Left left;
  const u32* const row = rows + (THREAD / 32 * 16 + LANE % 16) * PITCH + LANE / 16 * 4;
  EACH(k, DEPTH / 16) load_matrices(left.at[k], row + 8 * k);
  return left;
}

// left tile^T
DEVICE Scores products_with(const Left& left, const u32* tile) {
  Scores scores = {};
  const u32* const row = tile + (LANE / 16 * 8 + LANE % 8) * PITCH + LANE / 8 % 2 * 4;
  EACH(k, DEPTH / 16) EACH(n, STEP / 16) {
    u32 right[4];
    load_matrices(right, row + 16 * n * PITCH + 8 * k);
    EACH(i, 2) multiply_matrices(scores.at[2 * n + i], left.at[k], right + 2 * i, ELEMENT == F16);
  }
  return scores;
}

// sums += weights tile, with the weights rounded.
DEVICE void add_mixes(Sums& sums, const Scores& weights, const u32* tile) {
  const u32* const row = tile + LANE % 16 * PITCH + LANE / 16 * 4;
  EACH(k, STEP / 16) {
    u32 left[4];
    EACH(i, 4) {
      const f32* const pair = weights.at[2 * k + i / 2] + i % 2 * 2;
      left[i] = rounded_pair(pair[0], pair[1], ELEMENT == F16);
    }
    EACH(n, DEPTH / 16) {
      u32 right[4];
      load_transposes(right, row + 16 * k * PITCH + 8 * n);
      EACH(i, 2) multiply_matrices(sums.at[2 * n + i], left, right + 2 * i, ELEMENT == F16);
    }
  }
}

// The top bit of each half says whether that element is infinite or NaN.
DEVICE u32 spoilers_in(u32 word) {
  const u32 exponents = ELEMENT == F16 ? 0x7c007c00u : 0x7f807f80u;
  return ((word & exponents) + (0x80008000u - exponents)) & 0x80008000u;
}

// These two see the chunks that this thread fetched.
DEVICE bool has_spoilers(const u32* tile) {
  u32 found = 0;
  EACH(turn, STEP / ROWS_AT_ONCE) {
    const Quad four = LOAD(const Quad, CHUNK_IN(tile, turn));
    found |= spoilers_in(four.x) | spoilers_in(four.y) | spoilers_in(four.z) | spoilers_in(four.w);
  }
  return found != 0;
}

DEVICE void zero_spoilers(u32* tile) {
  ROLLED for (u32 i = 0; i < 4 * STEP / ROWS_AT_ONCE; ++i) {
    u32& word = CHUNK_IN(tile, i / 4)[i % 4];
    word &= ~((spoilers_in(word) >> 15) * 0xffffu);
  }
}

// Adds the infinities and NaNs among a row's elements to one of this thread's rows.
DEVICE void add_spoilers(Sums& sums, int half, const u32* row) {
  EACH(block, DEPTH / 8) EACH(i, 2) {
    const f32 value = real_of(row[4 * block + PAIR / 2] >> 16 * i & 0xffffu, ELEMENT);
    if (!isfinite(value)) sums.at[block][2 * half + i] += value;
  }
}

// The group's sums pass through shared memory, so that they leave in whole chunks.
#define SUMS_PITCH (DEPTH + 8)

DEVICE void spread_sums(const Sums& sums, const f32* factors, Scratch scratch) {
  BARRIER();
  EACH(block, DEPTH / 8) EACH(half, 2) EACH(i, 2) {
    const f32 sum = factors[half] == 0.0f ? 0.0f : sums.at[block][2 * half + i] * factors[half];
    SCRATCH(OWN_ROW(half) * SUMS_PITCH + 8 * block + PAIR + i) = WORD_OF_F32(sum);
  }
  BARRIER();
}

DEVICE void store_spread_chunk(Line line, Index end, u32 row, Scratch scratch) {
  Values values;
  FOR_EACH_LANE(i) values.at[i] = F32_OF_WORD(SCRATCH(row * SUMS_PITCH + CHUNK_FIRST + i));
  store_values(line, CHUNK_FIRST, end, values);
}
