// Merges pairs of runs. A thread finds the place of one value by bisecting the other run.
#include "sort.h"

#define PARAMETERS(TENSOR, NUMBER) \
  SORT_PARAMETERS(TENSOR, NUMBER) TENSOR(old_keys) TENSOR(old_origins)
#define old_keys_dtype keys_dtype
#define old_origins_dtype origins_dtype

KERNEL {
  const Index count = p.extents.at[0];
  const Index held = least(p.run, p.kept);
  const Index runs = ceil_div(count, p.run);
  const Index own = THREAD_INDEX % held;
  const Index run = THREAD_INDEX / held % runs;
  const Index line = THREAD_INDEX / held / runs;
  if (line >= p.lines || run * p.run + own >= count) return;
  const Line keys = LINE_FROM(old_keys, line * count, 1);
  const Key key = AS(Key, load_bits(keys, run * p.run + own));

  const Index other = (run ^ 1) * p.run;
  Index low = 0;
  Index high = (run ^ 1) < runs ? least(held, count - other) : AS(Index, 0);
  while (low < high) {
    const Index middle = low + (high - low) / 2;
    const Key rival = AS(Key, load_bits(keys, other + middle));
    if (rival < key || (rival == key && (run & 1) != 0)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  if (own + low >= p.kept) return;
  const Bits origin = load_bits(VECTOR(old_origins), line * count + run * p.run + own);
  EMIT(line, run / 2 * 2 * p.run + own + low, key, AS(Index, origin))
}
