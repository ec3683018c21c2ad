// A team takes one part of a line, a chunk for each member at a time.
//
// With several parts, a first launch only leaves the state of each. The second one `writes`, and
// starts from the states of the parts before its own.

#define LOGSUMEXP 4
#define HAS_SPREAD false
#define HAS_MARK (index_dtype != 0)
#include "states.h"

#define PARAMETERS(TENSOR, NUMBER)                                                        \
  TENSOR(x) TENSOR(out) TENSOR(index) TENSOR(states) NUMBER(Axes, extents)                \
  NUMBER(Index, lines) NUMBER(Index, team) NUMBER(Index, parts) NUMBER(Index, part_size) \
  NUMBER(Index, writes)

DEVICE State no_state() {
  if (KIND == SUM) return state_of(-AS(Value, 0), 0);
  return state_of(KIND == PRODUCT ? AS(Value, 1) : KIND == MINIMUM ? LARGEST : SMALLEST, 0);
}

// Only ties depend on the order of the two, and marks decide those.
DEVICE State merged(State a, State b) {
#if KIND == LOGSUMEXP
  const Value high = larger(a.value, b.value);
  const Value low = smaller(a.value, b.value);
  return state_of(isfinite(high) ? high + log1p(exp(low - high)) : high, 0);
#else
  if (KIND == SUM) return state_of(plus(a.value, b.value), 0);
  if (KIND == PRODUCT) return state_of(times(a.value, b.value), 0);
  const bool later = (!HAS_MARK || b.mark >= a.mark) && !beats(a.value, b.value);
  return later || beats(b.value, a.value) ? b : a;
#endif
}

KERNEL {
  DECLARE_SCRATCH;
  const u32 team = AS(u32, p.team);
  const u32 member = THREAD & (team - 1);
  const Index number = THREAD_INDEX / team % p.lines;
  const Index part = THREAD_INDEX / team / p.lines;
  const Axes place = place_of(number, p.extents);
  const Line states = VECTOR(states);
  const Index start = part * p.part_size;
  const Index end = part < p.parts ? least(p.extents.at[0], start + p.part_size) : AS(Index, 0);

  State carried = no_state();
  for (Index n = member; n < (p.writes != 0 && end > 0 ? part : AS(Index, 0)); n += team) {
    carried = merged(carried, load_state(states, n * p.lines + number));
  }
  for (u32 apart = 1; apart < (p.parts > 1 ? team : 1u); apart *= 2) {
    carried = merged(carried, exchanged_state(carried, apart, scratch));
  }

  for (Index done = 0; done < p.part_size; done += team * WIDTH) {
    const Index first = start + done + member * WIDTH;
    const Values values = load_values(LINE(x, place), first, end);
    State total = no_state();
    State own[WIDTH];
    FOR_EACH_LANE(i) {
      if (first + i < end) total = merged(total, state_of(values.at[i], first + i));
      own[i] = total;
    }
    State before = no_state();
    for (u32 apart = 1; apart < team; apart *= 2) {
      const State other = exchanged_state(total, apart, scratch);
      if ((member & apart) != 0) before = merged(other, before);
      total = merged(total, other);
    }
    before = merged(carried, before);
    carried = merged(carried, total);

    Values results;
    Chunk marks;
    FOR_EACH_LANE(i) {
      const State state = merged(before, own[i]);
      results.at[i] = state.value;
      marks.at[i] = AS(Bits, state.mark);
    }
    const Index written = p.writes != 0 ? end : AS(Index, 0);
    store_values(LINE(out, place), first, written, results);
    if (index_dtype != 0) store_chunk(LINE(index, place), first, written, marks);
  }
  if (p.writes == 0 && member == 0 && end > 0) store_state(states, part * p.lines + number, carried);
}
