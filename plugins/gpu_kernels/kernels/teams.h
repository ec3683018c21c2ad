// How threads share values. A team is a power of two of neighbouring threads, up to a whole group.
// All threads of the group must make each of these calls together. The order of the operations is
// fixed, so results repeat bit for bit.

// The word of the thread whose number differs from this one's in the bit `apart`.
DEVICE u32 exchanged_word(u32 word, u32 apart, Scratch scratch) {
#ifdef SHUFFLE
  if (apart < SUBGROUP) return SHUFFLE(word, apart);
#endif
  BARRIER();
  SCRATCH(THREAD) = word;
  BARRIER();
  return SCRATCH(THREAD ^ apart);
}

DEVICE u64 exchanged_bits(u64 bits, int size, u32 apart, Scratch scratch) {
  const u32 low = exchanged_word(AS(u32, bits), apart, scratch);
  const u32 high = size > 4 ? exchanged_word(AS(u32, bits >> 32), apart, scratch) : 0u;
  return AS(u64, high) << 32 | low;
}

DEVICE Value exchanged(Value value, u32 apart, Scratch scratch) {
  return value_of(exchanged_bits(value_bits(value), size_of(VALUE_DTYPE), apart, scratch));
}

DEVICE Index exchanged_index(Index index, u32 apart, Scratch scratch) {
  return AS(Index, exchanged_bits(index, size_of(INDEX_DTYPE), apart, scratch));
}

// Gives each thread the sum over those whose numbers differ from its own only in the bits from
// `first` up to, and without, `end`.
DEVICE Value sum_over(Value value, u32 first, u32 end, Scratch scratch) {
  for (u32 apart = first; apart < end; apart *= 2) value += exchanged(value, apart, scratch);
  return value;
}

DEVICE Value maximum_over(Value value, u32 first, u32 end, Scratch scratch) {
  for (u32 apart = first; apart < end; apart *= 2) {
    value = larger(value, exchanged(value, apart, scratch));
  }
  return value;
}

#define TEAM_SUM(value, team) sum_over(value, 1u, team, scratch)
#define TEAM_MAXIMUM(value, team) maximum_over(value, 1u, team, scratch)
