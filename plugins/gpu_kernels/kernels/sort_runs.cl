// A group sorts TILE values by Batcher's bitonic network, in runs of a power of two.
#include "sort.h"

#define PARAMETERS(TENSOR, NUMBER) SORT_PARAMETERS(TENSOR, NUMBER) NUMBER(Index, descending)

DEVICE Key key_of(Bits bits) {
  const Key sign_bit = AS(Key, 1) << (8 * size_of(x_dtype) - 1);
  const Key key = AS(Key, bits);
  if (x_dtype < F16) return is_signed(x_dtype) ? key ^ sign_bit : key;
  if (isnan(real_of(bits, x_dtype))) return ~AS(Key, 0);
  return key < sign_bit ? sign_bit + key : sign_bit - (key - sign_bit);
}

// A slot has the slot where its value started, and then the words of its key.
DEVICE Key key_in(u32 slot, Scratch scratch) {
  const u32 high = keys_dtype == U64 ? SCRATCH(SCRATCH_WORDS - TILE + slot) : 0u;
  return AS(Key, AS(u64, high) << 32 | SCRATCH(TILE + slot));
}

DEVICE void fill_slot(u32 slot, Key key, u32 start, Scratch scratch) {
  SCRATCH(slot) = start;
  SCRATCH(TILE + slot) = AS(u32, key);
  if (keys_dtype == U64) SCRATCH(SCRATCH_WORDS - TILE + slot) = AS(u32, AS(u64, key) >> 32);
}

KERNEL {
  DECLARE_SCRATCH;
  const Index count = p.extents.at[0];
  const u32 run = AS(u32, p.run);
  const Index runs = ceil_div(count, run);
  for (u32 slot = THREAD; slot < TILE; slot += GROUP) {
    const Index number = GROUP_INDEX * (TILE / run) + slot / run;
    const Index origin = number % runs * run + (slot & (run - 1));
    Key key = ~AS(Key, 0);
    if (number / runs < p.lines && origin < count) {
      key = key_of(load_bits(LINE(x, place_of(number / runs, p.extents)), origin));
      if (p.descending != 0) key = ~key;
    }
    fill_slot(slot, key, slot, scratch);
  }
  BARRIER();

  // The first step of each size pairs a slot with its mirror image, so that all pairs ascend.
  u32 size = 2;
  u32 apart = 1;
  while (size <= run) {
    for (u32 pair = THREAD; pair < TILE / 2; pair += GROUP) {
      const u32 low = 2 * pair - (pair & (apart - 1));
      const u32 high = low ^ (2 * apart == size ? size - 1 : apart);
      const Key low_key = key_in(low, scratch);
      const Key high_key = key_in(high, scratch);
      const u32 low_start = SCRATCH(low);
      const u32 high_start = SCRATCH(high);
      if (high_key < low_key || (high_key == low_key && high_start < low_start)) {
        fill_slot(low, high_key, high_start, scratch);
        fill_slot(high, low_key, low_start, scratch);
      }
    }
    BARRIER();
    const bool is_merged = apart == 1;
    apart = is_merged ? size : apart / 2;
    size = is_merged ? 2 * size : size;
  }

  for (u32 slot = THREAD; slot < TILE; slot += GROUP) {
    const Index number = GROUP_INDEX * (TILE / run) + slot / run;
    const Index line = number / runs;
    const Index first = number % runs * run;
    const Index rank = slot & (run - 1);
    if (line >= p.lines || rank >= p.kept || first + rank >= count) continue;
    EMIT(line, first + rank, key_in(slot, scratch), first + (SCRATCH(slot) & (run - 1)))
  }
}
