// Choosing a token from each row of logits. A group takes a row. Nothing is sorted: top-k, top-p
// and the draw are each found bit by bit.
#include "philox.h"

#define PARAMETERS(TENSOR, NUMBER)                                                            \
  TENSOR(logits) TENSOR(temperature) TENSOR(top_k) TENSOR(top_p) TENSOR(seed) TENSOR(counter) \
  TENSOR(token) NUMBER(Index, width) NUMBER(Index, index_bits)

STRUCT(Candidates) {
  Line logits;
  f32 maximum;
  f32 temperature;
  int index_bits;
};

// An integer that orders tokens: by logit, then by lower index. It has 32 + `index_bits` bits, and
// is 0 for NaN alone.
DEVICE u64 rank_of(f32 logit, Index index, int index_bits) {
  if (isnan(logit)) return 0;
  const u32 bits = logit == 0.0f ? 0u : WORD_OF_F32(logit);
  const u32 ordered = bits >> 31 != 0 ? ~bits : bits | 0x80000000u;
  return ((AS(u64, ordered) + 1) << index_bits) - 1 - index;
}

// The weight, or else the number, of the tokens before index `end` whose rank is at least `lowest`.
// The order of the sum is fixed, so taking more tokens never gives less: it can be bisected.
DEVICE f32 measure(Candidates row, bool by_weight, u64 lowest, Index end, Scratch scratch) {
  f32 sum = 0.0f;
  for (Index first = THREAD * WIDTH; first < end; first += GROUP * WIDTH) {
    const Values logits = load_values(row.logits, first, end);
    FOR_EACH_LANE(i) {
      const f32 logit = logits.at[i];
      if (first + i < end && logit > -INFINITY &&
          rank_of(logit, first + i, row.index_bits) >= lowest) {
        sum += by_weight ? exp((logit - row.maximum) / row.temperature) : 1.0f;
      }
    }
  }
  return TEAM_SUM(sum, GROUP);
}

// The highest rank from which up the tokens measure at least `goal`; 0 if it is not `wanted`.
DEVICE u64 cutoff(Candidates row, bool wanted, bool by_weight, f32 goal, Index width,
                  Scratch scratch) {
  u64 found = 0;
  for (int bit = wanted ? 31 + row.index_bits : -1; bit >= 0; --bit) {
    const u64 trial = found | AS(u64, 1) << bit;
    if (measure(row, by_weight, trial, width, scratch) >= goal) found = trial;
  }
  return found;
}

KERNEL {
  DECLARE_SCRATCH;
  const Index b = GROUP_INDEX;
  Candidates row;
  row.logits = ROW(logits, b);
  row.index_bits = AS(int, p.index_bits);
  row.temperature = get(VECTOR(temperature), b);
  u64 best = 0;
  for (Index first = THREAD * WIDTH; first < p.width; first += GROUP * WIDTH) {
    const Values logits = load_values(row.logits, first, p.width);
    FOR_EACH_LANE(i) {
      if (first + i < p.width) best = max(best, rank_of(logits.at[i], first + i, row.index_bits));
    }
  }
  for (u32 apart = 1; apart < GROUP; apart *= 2) {
    best = max(best, exchanged_bits(best, 8, apart, scratch));
  }
  const Index best_index = AS(Index, ~best & ((AS(u64, 1) << row.index_bits) - 1));
  row.maximum = best == 0 ? -INFINITY : get(row.logits, best_index);
  const bool draws = row.temperature > 0.0f && isfinite(row.maximum);
  const Index end = draws ? p.width : AS(Index, 0);

  const i64 k = get_integer(VECTOR(top_k), b);
  const bool cuts = draws && k > 0 && AS(u64, k) < p.width;
  const u64 k_cutoff = cutoff(row, cuts, false, AS(f32, k), end, scratch);
  const f32 share = get(VECTOR(top_p), b);
  const f32 goal = share * measure(row, true, k_cutoff, share < 1.0f ? end : AS(Index, 0), scratch);
  const u64 p_cutoff = cutoff(row, draws && share < 1.0f, true, goal, end, scratch);
  const u64 lowest = min(max(k_cutoff, p_cutoff), best);

  const u32 word = philox(load_bits(VECTOR(seed), b), load_bits(VECTOR(counter), b), 0);
  const f32 target = AS(f32, word >> 8) / 16777216.0f * measure(row, true, lowest, end, scratch);
  Index drawn = 0;
  for (int bit = draws ? row.index_bits - 1 : -1; bit >= 0; --bit) {
    const Index trial = drawn | AS(Index, 1) << bit;
    if (measure(row, true, lowest, least(trial, end), scratch) <= target) drawn = trial;
  }
  if (!draws || drawn >= p.width) drawn = best_index;
  if (THREAD == 0) store_bits(VECTOR(token), b, row.maximum == -INFINITY ? ~0u : AS(u32, drawn));
}
