// Rotary positions. A thread turns a chunk of whole pairs in some of a token's heads, so `out` may
// be `x`, and the sines serve all of those heads.

#define PARAMETERS(TENSOR, NUMBER)                                                         \
  TENSOR(x) TENSOR(positions) TENSOR(frequencies) TENSOR(out) NUMBER(Index, tokens)      \
  NUMBER(Index, heads) NUMBER(Index, pairs) NUMBER(Index, sharers)

KERNEL {
  const Index chunks = ceil_div(p.pairs, WIDTH);
  const Index first = THREAD_INDEX % chunks * WIDTH;
  const Index token = THREAD_INDEX / chunks / p.sharers;
  if (token >= p.tokens) return;
  const f32 position = get(VECTOR(positions), token);
  const Values frequencies = load_values(VECTOR(frequencies), first, p.pairs);
  Values cosines;
  Values sines;
  FOR_EACH_LANE(i) {
    cosines.at[i] = cos(position * frequencies.at[i]);
    sines.at[i] = sin(position * frequencies.at[i]);
  }
  for (Index head = THREAD_INDEX / chunks % p.sharers; head < p.heads; head += p.sharers) {
    const Values a = load_values(ROW2(x, token, head), first, p.pairs);
    const Values b = load_values(ROW2(x, token, head), p.pairs + first, 2 * p.pairs);
    Values turned_a;
    Values turned_b;
    FOR_EACH_LANE(i) {
      turned_a.at[i] = a.at[i] * cosines.at[i] - b.at[i] * sines.at[i];
      turned_b.at[i] = b.at[i] * cosines.at[i] + a.at[i] * sines.at[i];
    }
    store_values(ROW2(out, token, head), first, p.pairs, turned_a);
    store_values(ROW2(out, token, head), p.pairs + first, 2 * p.pairs, turned_b);
  }
}
