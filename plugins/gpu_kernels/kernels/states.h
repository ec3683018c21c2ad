// What `fold` and `scan` know of some elements, and how that passes between threads and passes.
// The kernel defines HAS_SPREAD and HAS_MARK, and a field that it lacks is never moved.

#define SUM 0
#define PRODUCT 1
#define MINIMUM 2
#define MAXIMUM 3

STRUCT(State) {
  Value value;
  Value spread;
  Index mark;
};

DEVICE State state_of(Value value, Index mark) {
  State state;
  state.value = value;
  state.spread = 0;
  state.mark = mark;
  return state;
}

// For a minimum or a maximum, which NaN wins.
DEVICE bool beats(Value a, Value b) {
  return (KIND == MINIMUM ? a < b : a > b) || (IS_NAN(a) && !IS_NAN(b));
}

DEVICE State exchanged_state(State state, u32 apart, Scratch scratch) {
  State other = state;
  other.value = exchanged(state.value, apart, scratch);
  if (HAS_SPREAD) other.spread = exchanged(state.spread, apart, scratch);
  if (HAS_MARK) other.mark = exchanged_index(state.mark, apart, scratch);
  return other;
}

// In memory a state has three words of 64 bits.
DEVICE State load_state(Line states, Index i) {
  const Memory memory = states.memory + AS(u64, i) * 24;
  State state = state_of(value_of(LOAD(u64, memory)), 0);
  if (HAS_SPREAD) state.spread = value_of(LOAD(u64, memory + 8));
  if (HAS_MARK) state.mark = AS(Index, LOAD(u64, memory + 16));
  return state;
}

DEVICE void store_state(Line states, Index i, State state) {
  const Memory memory = states.memory + AS(u64, i) * 24;
  STORE_64(memory, AS(u64, value_bits(state.value)));
  if (HAS_SPREAD) STORE_64(memory + 8, AS(u64, value_bits(state.spread)));
  if (HAS_MARK) STORE_64(memory + 16, AS(u64, state.mark));
}
