// A thread takes a spot whose elements share their index. The table's view stands still along the
// axis, which has the stride `pitch`. `rows` gives the place along the index's own first axis.

#define PARAMETERS(TENSOR, NUMBER)                                                               \
  TENSOR(out) TENSOR(table) TENSOR(index) TENSOR(status) NUMBER(Axes, rows) NUMBER(Axes, extents) \
  NUMBER(Index, band) NUMBER(Index, lanes) NUMBER(Index, table_size) NUMBER(Index, pitch)

KERNEL {
  const Spot spot = spot_of(THREAD_INDEX, p.extents, p.band, p.lanes);
  if (spot.count == 0) return;
  const u64 id = AS(u64, get_integer(LINE(index, spot.place), 0));
  const bool good = id < p.table_size;
  if (!good) note_bad_data(VECTOR(status), BAD_INDEX, offset_of(spot.place, p.rows));
  const Line from =
      LINE_FROM(table, OFFSET(table, spot.place) + AS(Index, id) * p.pitch, STRIDE(table, 0));
  store_chunk(LINE(out, spot.place), 0, spot.count,
              load_chunk(from, 0, good ? spot.count : AS(Index, 0)));
}
