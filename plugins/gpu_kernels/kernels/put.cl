// A thread takes a spot whose elements share their id. If it is the first along the axis with that
// id, it applies all values that have it, in their order. So nothing is added atomically.
//
// On a long axis the ids are `sorted`, and `origins` says where each stood. All views stand still
// along the axis, whose strides are the pitches. `steps` gives the place along the axis, and `rows`
// that along the index's first axis, unless `row_pitch` says that they are the same.

#define SET 0
#define ADD 1
#define MULTIPLY 2
#define MINIMUM 3

#define PARAMETERS(TENSOR, NUMBER)                                                            \
  TENSOR(values) TENSOR(table) TENSOR(ids) TENSOR(origins) TENSOR(status) NUMBER(Axes, steps) \
  NUMBER(Axes, rows) NUMBER(Axes, extents) NUMBER(Index, band) NUMBER(Index, lanes)           \
  NUMBER(Index, count) NUMBER(Index, table_size) NUMBER(Index, value_pitch)                   \
  NUMBER(Index, table_pitch) NUMBER(Index, id_pitch) NUMBER(Index, row_pitch)                 \
  NUMBER(Index, sorted) NUMBER(i64, skipped)

DEVICE Bits applied(Bits old, Bits given) {
  if (KIND == SET) return given;
  if (table_dtype == U64 && KIND >= MINIMUM) return (old < given) == (KIND == MINIMUM) ? old : given;
  const Value a = value_of(convert(old, table_dtype, VALUE_DTYPE));
  const Value b = value_of(convert(given, table_dtype, VALUE_DTYPE));
  const Value result = KIND == ADD        ? plus(a, b)
                       : KIND == MULTIPLY ? times(a, b)
                       : KIND == MINIMUM  ? smaller(a, b)
                                          : larger(a, b);
  return convert(value_bits(result), VALUE_DTYPE, table_dtype);
}

KERNEL {
  const Spot spot = spot_of(THREAD_INDEX, p.extents, p.band, p.lanes);
  if (spot.count == 0) return;
  const bool sorted = p.sorted != 0;
  const Line ids = LINE_FROM(ids, OFFSET(ids, spot.place), p.id_pitch);
  const Line origins = LINE_FROM(origins, OFFSET(origins, spot.place), p.id_pitch);
  const Index own = offset_of(spot.place, p.steps);
  const i64 id = get_integer(ids, own);
  if (id == p.skipped) return;
  for (Index n = sorted && own > 0 ? own - 1 : AS(Index, 0); n < own; ++n) {
    if (get_integer(ids, n) == id) return;
  }
  if (AS(u64, id) >= p.table_size) {
    const Index origin = sorted ? AS(Index, load_bits(origins, own)) : own;
    note_bad_data(VECTOR(status), BAD_INDEX, offset_of(spot.place, p.rows) + origin * p.row_pitch);
    return;
  }

  const Line target = LINE_FROM(table, OFFSET(table, spot.place) + AS(Index, id) * p.table_pitch,
                                STRIDE(table, 0));
  Chunk result = load_chunk(target, 0, KIND == SET ? AS(Index, 0) : spot.count);
  for (Index n = own; n < p.count; ++n) {
    if (get_integer(ids, n) != id) {
      if (sorted) break;
      continue;
    }
    const Index origin = sorted ? AS(Index, load_bits(origins, n)) : n;
    const Line source =
        LINE_FROM(values, OFFSET(values, spot.place) + origin * p.value_pitch, STRIDE(values, 0));
    const Chunk given = load_chunk(source, 0, spot.count);
    FOR_EACH_LANE(i) result.at[i] = applied(result.at[i], given.at[i]);
  }
  store_chunk(target, 0, spot.count, result);
}
