// Finding a tensor's elements, and loading and storing them one by one or in chunks of WIDTH.
//
// Index is u32 or u64. It counts elements from the start of a view, whose own offset has 64 bits.

#define GROUP_INDEX AS(Index, GROUP_NUMBER)
#define THREAD_INDEX (GROUP_INDEX * GROUP + THREAD)
#define FOR_EACH_LANE(lane) UNROLL for (int lane = 0; lane < WIDTH; ++lane)

DEVICE Index least(Index a, Index b) { return a < b ? a : b; }
DEVICE Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }

// A number for each axis: extents, strides, or the place of an element.
STRUCT(Axes) { Index at[AXES]; };

DEVICE Index offset_of(Axes place, Axes strides) {
  Index offset = 0;
  UNROLL for (int axis = 0; axis < AXES; ++axis) offset += place.at[axis] * strides.at[axis];
  return offset;
}

// The place of a line along axis 0, from its number. Later axes change more slowly, and those that
// are not used have extent 1. What is left of the number stands in for axis 0.
DEVICE Axes place_of(Index number, Axes extents) {
  Axes place;
  Index rest = number;
  UNROLL for (int axis = 1; axis < AXES; ++axis) {
    place.at[axis] = 0;
    if (extents.at[axis] > 1) {
      const Index outer = rest / extents.at[axis];
      place.at[axis] = rest - outer * extents.at[axis];
      rest = outer;
    }
  }
  place.at[0] = rest;
  return place;
}

// Up to WIDTH neighbours along axis 0.
STRUCT(Spot) {
  Axes place;
  Index count;
};

// Spot `number`, where each has `lanes` elements. Neighbouring numbers take `band` neighbouring
// spots of a line, and then the same of the next line. A number past the last gives a count of 0.
DEVICE Spot spot_of(Index number, Axes extents, Index band, Index lanes) {
  const Index line = AXES > 1 && extents.at[1 % AXES] > 1 ? number / band : AS(Index, 0);
  Spot spot;
  spot.place = place_of(line, extents);
  const Index first = (number + (spot.place.at[0] - line) * band) * lanes;
  spot.place.at[0] = first;
  spot.count = first < extents.at[0] ? least(lanes, extents.at[0] - first) : AS(Index, 0);
  return spot;
}

// The elements of a tensor along one axis.
STRUCT(Line) {
  Memory memory;
  Index stride;
  int dtype;
};

DEVICE Line line_of(Memory memory, int dtype, Index first, Index stride) {
  Line line;
  line.memory = memory + AS(u64, first) * size_of(dtype);
  line.stride = stride;
  line.dtype = dtype;
  return line;
}

#define STRIDE(name, axis) p.name##_strides.at[axis]
#define OFFSET(name, place) offset_of(place, p.name##_strides)
#define LINE_FROM(name, first, stride) \
  line_of(name##_memory + p.name##_offset, name##_dtype, first, stride)
// Along axis 0, from a place.
#define LINE(name, place) LINE_FROM(name, OFFSET(name, place), STRIDE(name, 0))
// name[:], name[i, :], name[i, j, :] and name[i, j, k, :]
#define VECTOR(name) LINE_FROM(name, 0, STRIDE(name, 0))
#define ROW(name, i) LINE_FROM(name, (i) * STRIDE(name, 0), STRIDE(name, 1))
#define ROW2(name, i, j) \
  LINE_FROM(name, (i) * STRIDE(name, 0) + (j) * STRIDE(name, 1), STRIDE(name, 2))
#define ROW3(name, i, j, k)                                                              \
  LINE_FROM(name, (i) * STRIDE(name, 0) + (j) * STRIDE(name, 1) + (k) * STRIDE(name, 2), \
            STRIDE(name, 3))

DEVICE Memory address_in(Line line, Index i) {
  return line.memory + AS(u64, i * line.stride) * size_of(line.dtype);
}

DEVICE Bits load_bits(Line line, Index i) {
  const Memory memory = address_in(line, i);
  const int size = size_of(line.dtype);
  if (size == 4) return LOAD(u32, memory);
#if SMALLEST_SIZE <= 2
  if (size == 2) return AS(u32, LOAD(u16, memory));
#endif
#if SMALLEST_SIZE == 1
  if (size == 1) return AS(u32, LOAD(u8, memory));
#endif
  return AS(Bits, LOAD(u64, memory));
}

DEVICE void store_bits(Line line, Index i, Bits bits) {
  const Memory memory = address_in(line, i);
  const int size = size_of(line.dtype);
#if SMALLEST_SIZE == 1
  if (size == 1) STORE_8(memory, bits);
#endif
#if SMALLEST_SIZE <= 2
  if (size == 2) STORE_16(memory, bits);
#endif
  if (size == 4) STORE_32(memory, AS(u32, bits));
  if (size == 8) STORE_64(memory, AS(u64, bits));
}

DEVICE Value get(Line line, Index i) {
  return value_of(convert(load_bits(line, i), line.dtype, VALUE_DTYPE));
}
DEVICE void put(Line line, Index i, Value value) {
  store_bits(line, i, convert(value_bits(value), VALUE_DTYPE, line.dtype));
}
DEVICE i64 get_integer(Line line, Index i) { return integer_of(load_bits(line, i), line.dtype); }

// The ABI's TENON_BAD_*.
#define BAD_INDEX 1u
#define BAD_LABEL 2u
#define BAD_LENGTH 3u

// `status` starts at a tenon_bad_data.
DEVICE void note_bad_data(Line status, u32 code, Index row) {
  if (SWAP_IF_ZERO(status.memory, code) == 0) STORE_64(status.memory + 8, AS(u64, row));
}

// A chunk that is whole, dense and aligned moves in 16-byte accesses, or as words if it is smaller.
// Each thread finds that out for itself, so that any layout is fast where it can be.
STRUCT(Chunk) { Bits at[WIDTH]; };

DEVICE bool is_wide(Line line, Index first, Index end) {
  const int alignment = WIDTH * size_of(line.dtype) >= 16 ? 16 : 4;
  return line.stride == 1 && first + WIDTH <= end &&
         (ADDRESS(address_in(line, first)) & (alignment - 1)) == 0;
}

// A chunk as it lies in memory. A kernel that loads several before it unpacks any waits only once.
STRUCT(Packed) { u32 words[2 * WIDTH]; };

DEVICE Packed packed_chunk(Chunk chunk, int size) {
  Packed all_words;
  UNROLL for (int w = 0; w < 2 * WIDTH; ++w) all_words.words[w] = 0;
  FOR_EACH_LANE(i) {
    all_words.words[i * size / 4] |= AS(u32, chunk.at[i]) << (i * size % 4 * 8);
    if (size == 8) all_words.words[2 * i + 1] = AS(u32, AS(u64, chunk.at[i]) >> 32);
  }
  return all_words;
}

DEVICE Chunk unpacked(Packed from, int dtype) {
  const int size = size_of(dtype);
  Chunk chunk;
  FOR_EACH_LANE(i) {
    chunk.at[i] = size == 8 ? AS(Bits, AS(u64, from.words[2 * i + 1]) << 32 | from.words[2 * i])
                            : low_bits(from.words[i * size / 4] >> (i * size % 4 * 8), dtype);
  }
  return chunk;
}

// The elements from `first`. Those from `end` on are not read, and give 0.
DEVICE Packed load_packed(Line line, Index first, Index end) {
  const int size = size_of(line.dtype);
  if (!is_wide(line, first, end)) {
    Chunk chunk;
    FOR_EACH_LANE(i) chunk.at[i] = first + i < end ? load_bits(line, first + i) : AS(Bits, 0);
    return packed_chunk(chunk, size);
  }
  const Memory memory = address_in(line, first);
  Packed loaded;
  UNROLL for (int w = 0; w < 2 * WIDTH; ++w) {
    loaded.words[w] = WIDTH * size < 16 && 4 * w < WIDTH * size ? LOAD(u32, memory + 4 * w) : 0u;
  }
  UNROLL for (int w = 0; w < 2 * WIDTH; w += 4) {
    if (4 * w + 16 > WIDTH * size) continue;
    const Quad four = LOAD(Quad, memory + 4 * w);
    loaded.words[w] = four.x;
    loaded.words[w + 1] = four.y;
    loaded.words[w + 2] = four.z;
    loaded.words[w + 3] = four.w;
  }
  return loaded;
}

DEVICE Chunk load_chunk(Line line, Index first, Index end) {
  return unpacked(load_packed(line, first, end), line.dtype);
}

DEVICE void store_chunk(Line line, Index first, Index end, Chunk chunk) {
  if (!is_wide(line, first, end)) {
    FOR_EACH_LANE(i) if (first + i < end) store_bits(line, first + i, chunk.at[i]);
    return;
  }
  const Memory memory = address_in(line, first);
  const int size = size_of(line.dtype);
  const Packed stored = packed_chunk(chunk, size);
  if (WIDTH * size < 16) {
    STORE_32(memory, stored.words[0]);
    if (WIDTH * size > 4) STORE_32(memory + 4, stored.words[1]);
  }
  UNROLL for (int w = 0; w < 2 * WIDTH; w += 4) {
    if (4 * w + 16 > WIDTH * size) continue;
    Quad four;
    four.x = stored.words[w];
    four.y = stored.words[w + 1];
    four.z = stored.words[w + 2];
    four.w = stored.words[w + 3];
    STORE_QUAD(memory + 4 * w, four);
  }
}

// The same, converted.
STRUCT(Values) { Value at[WIDTH]; };

DEVICE Values values_in(Packed from, int dtype) {
  const Chunk chunk = unpacked(from, dtype);
  Values values;
  FOR_EACH_LANE(i) values.at[i] = value_of(convert(chunk.at[i], dtype, VALUE_DTYPE));
  return values;
}

DEVICE Values load_values(Line line, Index first, Index end) {
  return values_in(load_packed(line, first, end), line.dtype);
}

DEVICE void store_values(Line line, Index first, Index end, Values values) {
  Chunk chunk;
  FOR_EACH_LANE(i) chunk.at[i] = convert(value_bits(values.at[i]), VALUE_DTYPE, line.dtype);
  store_chunk(line, first, end, chunk);
}
