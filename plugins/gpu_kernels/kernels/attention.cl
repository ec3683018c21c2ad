// Attention for few queries. A group takes one part of the keys that one query sees. A team takes a
// key at a time, with a chunk of the width for each member, and keeps a running softmax.
//
// With several parts, each leaves its Mix in mixes[query, part, :], and a second launch takes those
// in place of the keys.

#define PARAMETERS(TENSOR, NUMBER)                                                               \
  TENSOR(query) TENSOR(key) TENSOR(value) TENSOR(key_lengths) TENSOR(query_offsets)            \
  TENSOR(slots) TENSOR(out) TENSOR(logsumexp) TENSOR(bias) TENSOR(mixes) TENSOR(status)        \
  NUMBER(Index, queries) NUMBER(Index, heads) NUMBER(Index, sharers) NUMBER(Index, slot_count) \
  NUMBER(Index, keys) NUMBER(Index, depth) NUMBER(Index, value_depth) NUMBER(Index, team)      \
  NUMBER(Index, causal) NUMBER(Index, parts) NUMBER(Index, earlier_parts) NUMBER(f32, scale)

// A weighted sum of values and the sum of its weights, both over exp(maximum).
STRUCT(Mix) {
  f32 maximum;
  f32 weight;
  Values sums;
};

DEVICE Mix with_more(Mix mixed, f32 maximum, f32 weight, Values sums) {
  Mix both;
  both.maximum = larger(mixed.maximum, maximum);
  const f32 old_share = exp(mixed.maximum - exp_shift(both.maximum));
  const f32 new_share = exp(maximum - exp_shift(both.maximum));
  both.weight = fma(weight, new_share, mixed.weight * old_share);
  FOR_EACH_LANE(i) both.sums.at[i] = fma(sums.at[i], new_share, mixed.sums.at[i] * old_share);
  return both;
}

KERNEL {
  DECLARE_SCRATCH;
  // Heads that share their keys run side by side, so that all but one find them in the cache.
  const Index head = GROUP_INDEX % p.heads;
  const Index position = GROUP_INDEX / p.heads % p.queries;
  const Index part = GROUP_INDEX / p.heads / p.queries % p.parts;
  const Index b = GROUP_INDEX / p.heads / p.queries / p.parts;
  const Index task = (b * p.queries + position) * p.heads + head;
  const u32 team = AS(u32, p.team);
  const u32 teams = GROUP / team;
  const Index first = (THREAD & (team - 1)) * WIDTH;

  const u64 slot = slots_dtype != 0 ? AS(u64, get_integer(VECTOR(slots), b)) : AS(u64, b);
  u64 seen = key_lengths_dtype != 0 ? AS(u64, get_integer(VECTOR(key_lengths), b)) : AS(u64, p.keys);
  if (slot >= p.slot_count || seen > p.keys) {
    if (THREAD == 0) note_bad_data(VECTOR(status), seen > p.keys ? BAD_LENGTH : BAD_INDEX, b);
    seen = 0;
  }
  i64 reach = AS(i64, position) + 1;
  if (query_offsets_dtype != 0) reach += get_integer(VECTOR(query_offsets), b);
  if (p.causal != 0 && reach < AS(i64, seen)) seen = reach > 0 ? AS(u64, reach) : AS(u64, 0);
  const Index part_size = p.earlier_parts > 0 ? AS(Index, 0) : ceil_div(AS(Index, seen), p.parts);
  const Index end = least(AS(Index, seen), (part + 1) * part_size);

  Mix mixed;
  mixed.maximum = -INFINITY;
  mixed.weight = 0.0f;
  FOR_EACH_LANE(i) mixed.sums.at[i] = 0.0f;
  const Values asked = load_values(ROW3(query, b, position, head), first, p.depth);
  for (Index start = part * part_size; start < end; start += teams) {
    const Index k = start + THREAD / team;
    const Packed key_words = load_packed(ROW3(key, AS(Index, slot), k, head / p.sharers), first,
                                         k < end ? p.depth : AS(Index, 0));
    const Packed value_words = load_packed(ROW3(value, AS(Index, slot), k, head / p.sharers), first,
                                           k < end ? p.value_depth : AS(Index, 0));
    const Values key = values_in(key_words, key_dtype);
    f32 product = 0.0f;
    FOR_EACH_LANE(i) product = fma(asked.at[i], key.at[i], product);
    f32 score = TEAM_SUM(product, team) * p.scale;
    if (bias_dtype != 0 && k < end) {
      const f32 bias = get(ROW3(bias, b, head, position), k);
      score += bias_dtype != BOOL ? bias : bias != 0.0f ? 0.0f : -INFINITY;
    }
    if (k < end) mixed = with_more(mixed, score, 1.0f, values_in(value_words, value_dtype));
  }
  for (Index n = THREAD / team; n < p.earlier_parts; n += teams) {
    const Line left = ROW2(mixes, task, n);
    mixed = with_more(mixed, get(left, p.value_depth), get(left, p.value_depth + 1),
                      load_values(left, first, p.value_depth));
  }

  const f32 maximum = maximum_over(mixed.maximum, team, GROUP, scratch);
  const f32 share = exp(mixed.maximum - exp_shift(maximum));
  const f32 weight = sum_over(mixed.weight * share, team, GROUP, scratch);
  // The sums go round, since registers cannot be indexed.
  for (int turn = 0; turn < WIDTH; ++turn) {
    const f32 sum = sum_over(mixed.sums.at[0] * share, team, GROUP, scratch);
    FOR_EACH_LANE(i) mixed.sums.at[i] = i + 1 < WIDTH ? mixed.sums.at[(i + 1) % WIDTH] : sum;
  }

  if (THREAD >= team) return;
  if (p.parts > 1) {
    const Line left = ROW2(mixes, task, part);
    store_values(left, first, p.value_depth, mixed.sums);
    if (THREAD == 0) put(left, p.value_depth, maximum);
    if (THREAD == 0) put(left, p.value_depth + 1, weight);
    return;
  }
  FOR_EACH_LANE(i) mixed.sums.at[i] = maximum == -INFINITY ? 0.0f : mixed.sums.at[i] / weight;
  store_values(ROW3(out, b, position, head), first, p.value_depth, mixed.sums);
  if (logsumexp_dtype != 0 && THREAD == 0) {
    put(ROW2(logsumexp, b, head), position, maximum + log(weight));
  }
}
