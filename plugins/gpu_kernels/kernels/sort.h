// A merge sort of keys, which are unsigned and ascend, each with the place where its value stood.
// A run holds only as many as are to be kept. The launch that is `last` writes the results.

#define SORT_PARAMETERS(TENSOR, NUMBER) \
  TENSOR(x)                             \
  TENSOR(out)                           \
  TENSOR(index)                         \
  TENSOR(keys)                          \
  TENSOR(origins)                       \
  NUMBER(Axes, extents)                 \
  NUMBER(Index, lines)                  \
  NUMBER(Index, kept)                   \
  NUMBER(Index, run)                    \
  NUMBER(Index, last)

#if keys_dtype == U64
#define Key u64
#else
#define Key u32
#endif

// Puts a value in that place of its line.
#define EMIT(line, rank, key, origin)                                                 \
  if (p.last != 0) {                                                                  \
    const Axes place = place_of(line, p.extents);                                     \
    store_bits(LINE(out, place), rank, load_bits(LINE(x, place), origin));            \
    if (index_dtype != 0) store_bits(LINE(index, place), rank, AS(Bits, origin));     \
  } else {                                                                            \
    store_bits(VECTOR(keys), (line) * p.extents.at[0] + (rank), key);                 \
    store_bits(VECTOR(origins), (line) * p.extents.at[0] + (rank), AS(Bits, origin)); \
  }
