// A team takes one part of what is folded into one spot of the result. Its members lie `spacing`
// threads apart. The chunks of x go along a folded axis, or else `across` neighbouring results.
//
// With several parts, each leaves its states, and a second launch folds those in place of x.

#define MEAN 4
#define HAS_SPREAD (variance_dtype != 0)
#define HAS_MARK (KIND == MEAN || index_dtype != 0)
#include "states.h"

#define NO_PLACE (~AS(Index, 0))
#define AT_ONCE (LOADS_AHEAD != 0 ? 4 : 1)

#define PARAMETERS(TENSOR, NUMBER)                                                             \
  TENSOR(x) TENSOR(out) TENSOR(index) TENSOR(variance) TENSOR(states) NUMBER(Axes, kept)       \
  NUMBER(Index, kept_band) NUMBER(Axes, folded) NUMBER(Index, folded_band)                     \
  NUMBER(Axes, folded_strides) NUMBER(Axes, marks) NUMBER(Index, across) NUMBER(Index, team)   \
  NUMBER(Index, spacing) NUMBER(Index, steps) NUMBER(Index, parts) NUMBER(Index, earlier_parts) \
  NUMBER(u64, divisor)

// The mark is a count for a mean, and else a place.
DEVICE State no_state() {
  if (KIND == MINIMUM || KIND == MAXIMUM) {
    return state_of(KIND == MINIMUM ? LARGEST : SMALLEST, NO_PLACE);
  }
  return state_of(AS(Value, KIND == PRODUCT ? 1 : 0), 0);
}

#if KIND == MEAN
// The update of Chan, Golub and LeVeque, which leaves equal values as they are. The new values lie
// `gap` away, and are that share of the `count` that there are now.
DEVICE State moved(State a, Value gap, Value share, Index count) {
  State both = state_of(fma(gap, share, a.value), count);
  both.spread = a.spread + gap * gap * (share * AS(Value, a.mark));
  return both;
}
#endif

DEVICE State merged(State a, State b) {
#if KIND == MEAN
  if (a.mark == 0 || b.mark == 0) return a.mark == 0 ? b : a;
  const Value share = AS(Value, b.mark) / AS(Value, a.mark + b.mark);
  const Value gap = b.value - a.value;
  State both = moved(a, gap, share, a.mark + b.mark);
  if (!isfinite(gap)) {
    both.value = isfinite(a.value) && isfinite(b.value) ? a.value * (1 - share) + b.value * share
                                                        : a.value + b.value;
  }
  both.spread += b.spread;
  return both;
#else
  if (KIND == SUM) return state_of(plus(a.value, b.value), 0);
  if (KIND == PRODUCT) return state_of(times(a.value, b.value), 0);
  const bool earlier = HAS_MARK && b.mark < a.mark && !beats(a.value, b.value);
  return earlier || beats(b.value, a.value) ? b : a;
#endif
}

KERNEL {
  DECLARE_SCRATCH;
  const bool across = p.across != 0;
  const u32 spacing = AS(u32, p.spacing);
  const u32 reach = AS(u32, p.team) * spacing;
  const u32 member = (THREAD & (reach - 1)) / spacing;
  const Index part = GROUP_INDEX % p.parts;
  const Index task = GROUP_INDEX / p.parts * (GROUP / p.team) + THREAD / reach * spacing +
                     (THREAD & (spacing - 1));
  const Index results = across ? WIDTH : 1;
  const Spot spot = spot_of(task, p.kept, p.kept_band, results);
  const Line states = VECTOR(states);

  State own[WIDTH];
  FOR_EACH_LANE(i) own[i] = no_state();
  const Index part_size = ceil_div(p.steps, p.parts);
  const Index end = spot.count == 0 ? AS(Index, 0) : least(p.steps, (part + 1) * part_size);
  for (Index n = part * part_size + member; n < end; n += AT_ONCE * p.team) {
    Packed loaded[AT_ONCE];
    Index counts[AT_ONCE], marks[AT_ONCE];
    UNROLL for (int turn = 0; turn < AT_ONCE; ++turn) {
      const Spot along = spot_of(n + turn * p.team, p.folded, p.folded_band, across ? 1 : WIDTH);
      const Line line = LINE_FROM(x, OFFSET(x, spot.place) + offset_of(along.place, p.folded_strides),
                                  across ? STRIDE(x, 0) : p.folded_strides.at[0]);
      counts[turn] = n + turn * p.team >= end ? AS(Index, 0) : across ? spot.count : along.count;
      marks[turn] = offset_of(along.place, p.marks);
      loaded[turn] = load_packed(line, 0, counts[turn]);
    }
    UNROLL for (int turn = 0; turn < AT_ONCE; ++turn) {
      const Values values = values_in(loaded[turn], x_dtype);
#if KIND == MEAN
      // Where all lanes have counted as many finite values, one division serves them all.
      const Index mark = own[0].mark;
      const bool is_even = counts[turn] == WIDTH && own[WIDTH - 1].mark == mark && mark != 0;
      Value gaps = 0;
      FOR_EACH_LANE(i) gaps += values.at[i] - own[i].value;
      if (is_even && isfinite(gaps)) {
        const Value share = 1 / AS(Value, mark + 1);
        FOR_EACH_LANE(i) own[i] = moved(own[i], values.at[i] - own[i].value, share, mark + 1);
        continue;
      }
#endif
      FOR_EACH_LANE(i) {
        State one = state_of(values.at[i], across ? marks[turn] : marks[turn] + i * p.marks.at[0]);
#if KIND == MEAN
        one.mark = 1;
        one.spread = values.at[i] - values.at[i];  // NaN unless it is finite
#endif
        if (i < counts[turn]) own[i] = merged(own[i], one);
      }
    }
  }
  for (Index n = member; n < p.earlier_parts; n += p.team) {
    FOR_EACH_LANE(i) {
      if (i >= spot.count) continue;
      own[i] = merged(own[i], load_state(states, (task * p.earlier_parts + n) * results + i));
    }
  }
  FOR_EACH_LANE(i) if (i > 0 && !across) own[0] = merged(own[0], own[i]);

  // The states move down a place each time, since registers cannot be indexed.
  for (Index result = 0; result < results; ++result) {
    State state = own[0];
    FOR_EACH_LANE(i) own[i] = own[(i + 1) % WIDTH];
    for (u32 apart = spacing; apart < reach; apart *= 2) {
      state = merged(state, exchanged_state(state, apart, scratch));
    }
    if (member != 0 || result >= spot.count) continue;
    if (p.parts > 1) {
      store_state(states, (task * p.parts + part) * results + result, state);
      continue;
    }
#if KIND == MEAN
    if (state.mark == 0) state.value = state.spread = NAN;
    if (HAS_SPREAD) put(LINE(variance, spot.place), result, state.spread / value_of(p.divisor));
#endif
    put(LINE(out, spot.place), result, state.value);
    if (index_dtype != 0) store_bits(LINE(index, spot.place), result, AS(Bits, state.mark));
  }
}
