// Choosing a token from each row of logits. A group takes a row.

// An integer that orders tokens: by logit, then by lower index. It has 32 + `index_bits` bits, and
// is 0 for NaN alone.
DEVICE u64 rank_of(float logit, i64 index, int index_bits) {
  if (isnan(logit)) return 0;
  const u32 bits = BITS_OF(logit) == 0x80000000u ? 0 : BITS_OF(logit);
  const u32 ordered = (bits >> 31) ? ~bits : bits | 0x80000000u;
  return (((u64)ordered + 1) << index_bits) - 1 - (u64)index;
}

DEVICE i64 index_of(u64 rank, int index_bits) {
  return (i64)(~rank & (((u64)1 << index_bits) - 1));
}

// The row's highest rank. `scratch` has SCRATCH elements.
DEVICE u64 best_rank(Line row, i64 width, int index_bits, LOCAL u64* scratch) {
  u64 best = 0;
  for (i64 v = THREAD; v < width; v += GROUP) best = max(best, rank_of(get(row, v), v, index_bits));
  scratch[THREAD] = best;
  BARRIER();
  if (THREAD < MAX_LANES) {
    for (int i = THREAD; i < GROUP; i += MAX_LANES) best = max(best, scratch[i]);
    scratch[GROUP + THREAD] = best;
  }
  BARRIER();
  for (int i = 0; i < MAX_LANES; ++i) best = max(best, scratch[GROUP + i]);
  return best;
}

KERNEL(argmax)(TENSOR(x), TENSOR(out), i64 width) {
  SHARED u64 scratch[SCRATCH];
  const u64 best = best_rank(ROW(x, GROUP_INDEX), width, 32, scratch);
  if (THREAD == 0) put_i32(VECTOR(out), GROUP_INDEX, best == 0 ? -1 : (int)index_of(best, 32));
}

typedef struct {
  Line logits;
  float maximum;
  float temperature;
  int index_bits;
} Candidates;

// The weight, or else the number, of the tokens before index `end` whose rank is at least `lowest`.
// The order of the sum is fixed, so taking more tokens never gives less: it can be bisected.
DEVICE float measure(Candidates row, bool by_weight, u64 lowest, i64 end, LOCAL float* scratch) {
  float sum = 0.0f;
  for (i64 v = THREAD; v < end; v += GROUP) {
    const float logit = get(row.logits, v);
    if (logit > -INFINITY && rank_of(logit, v, row.index_bits) >= lowest) {
      sum += by_weight ? exp((logit - row.maximum) / row.temperature) : 1.0f;
    }
  }
  return group_sum(sum, scratch);
}

// The highest rank from which up the tokens measure at least `goal`; 0 if it is not `wanted`.
DEVICE u64 cutoff(Candidates row, bool wanted, bool by_weight, float goal, i64 width,
                  LOCAL float* scratch) {
  u64 found = 0;
  for (int bit = wanted ? 31 + row.index_bits : -1; bit >= 0; --bit) {
    const u64 trial = found | (u64)1 << bit;
    if (measure(row, by_weight, trial, width, scratch) >= goal) found = trial;
  }
  return found;
}

// Nothing is sorted: top-k, top-p and the draw are each found bit by bit.
KERNEL(sample)
(TENSOR(logits), TENSOR(temperature), TENSOR(top_k), TENSOR(top_p), TENSOR(seed), TENSOR(counter),
 TENSOR(token), i64 width, i64 index_bits) {
  SHARED u64 ranks[SCRATCH];
  SHARED float scratch[SCRATCH];
  const i64 b = GROUP_INDEX;
  Candidates row;
  row.logits = ROW(logits, b);
  row.index_bits = (int)index_bits;
  row.temperature = get(VECTOR(temperature), b);
  const u64 best = best_rank(row.logits, width, row.index_bits, ranks);
  const i64 best_index = index_of(best, row.index_bits);
  row.maximum = best == 0 ? -INFINITY : get(row.logits, best_index);
  const bool draws = row.temperature > 0.0f && isfinite(row.maximum);
  const i64 end = draws ? width : 0;

  const int k = get_i32(VECTOR(top_k), b);
  const u64 k_cutoff = cutoff(row, draws && k > 0 && k < width, false, (float)k, end, scratch);
  const float p = get(VECTOR(top_p), b);
  const float p_goal = p * measure(row, true, k_cutoff, p < 1.0f ? end : 0, scratch);
  const u64 p_cutoff = cutoff(row, draws && p < 1.0f, true, p_goal, end, scratch);
  const u64 lowest = min(max(k_cutoff, p_cutoff), best);

  float u, unused;
  uniform_pair(get_i64(VECTOR(seed), b), get_i64(VECTOR(counter), b), 0, &u, &unused);
  const float target = u * measure(row, true, lowest, end, scratch);
  i64 drawn = 0;
  for (int bit = draws ? row.index_bits - 1 : -1; bit >= 0; --bit) {
    const i64 trial = drawn | (i64)1 << bit;
    if (measure(row, true, lowest, least(trial, end), scratch) <= target) drawn = trial;
  }
  if (!draws || drawn >= width) drawn = best_index;
  if (THREAD == 0) put_i32(VECTOR(token), b, row.maximum == -INFINITY ? -1 : (int)drawn);
}
