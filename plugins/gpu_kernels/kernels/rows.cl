// Rows of a table, read and written by id.

KERNEL(gather)
(TENSOR(table), TENSOR(ids), TENSOR(out), TENSOR(status), i64 table_rows, i64 count, i64 width) {
  FOR_EACH_ELEMENT(i, count * width) {
    const i64 n = i / width;
    const i64 column = i - n * width;
    const i64 id = get_i32(VECTOR(ids), n);
    const Line to = ROW(out, n);
    if (id >= 0 && id < table_rows) {
      const Line from = ROW(table, id);
      move(table, from.dtype, index_in(from, column), out, to.dtype, index_in(to, column));
    } else {
      store_bits(out, to.dtype, index_in(to, column), 0);
      if (column == 0) note_bad_data(VECTOR(status), BAD_INDEX, n);
    }
  }
}

// A thread owns one column of the table's rows with one `id % owners`, a power of two. It goes
// through the ids in order, so duplicates need no atomics and always add up the same way.
KERNEL(scatter)
(TENSOR(rows), TENSOR(ids), TENSOR(table), TENSOR(status), i64 table_rows, i64 count, i64 width,
 i64 owners, i64 add, i64 skip_id) {
  const i64 thread = GROUP_INDEX * GROUP + THREAD;
  const i64 owner = thread / width;
  const i64 column = thread - owner * width;
  if (owner >= owners) return;
  for (i64 n = 0; n < count; ++n) {
    const i64 id = get_i32(VECTOR(ids), n);
    if ((id & (owners - 1)) != owner || id == skip_id) continue;
    const Line from = ROW(rows, n);
    const Line to = ROW(table, id);
    if (id < 0 || id >= table_rows) {
      if (column == 0) note_bad_data(VECTOR(status), BAD_INDEX, n);
    } else if (add) {
      put(to, column, get(to, column) + get(from, column));
    } else {
      move(rows, from.dtype, index_in(from, column), table, to.dtype, index_in(to, column));
    }
  }
}
