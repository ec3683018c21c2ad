// For kernels in which a team takes a row of floats. They pass over it several times. A thread may
// hold its first HELD chunks in registers, and the later passes find the others in the cache.

STRUCT(Row) {
  Index number;
  Index width;  // 0 for a team past the last row
  u32 team;
  u32 member;
};

DEVICE Row row_of(Index rows, Index width, u32 team) {
  Row row;
  row.number = THREAD_INDEX / team;
  row.width = row.number < rows ? width : AS(Index, 0);
  row.team = team;
  row.member = THREAD & (team - 1);
  return row;
}

#define HELD (LOADS_AHEAD * 32 / WIDTH)

STRUCT(Held) {
  Line line;
  Packed chunks[HELD + 1];  // one more, since no array may be empty
};

DEVICE Held held(Row row, Line line) {
  Held kept;
  kept.line = line;
  UNROLL for (int turn = 0; turn < HELD; ++turn) {
    kept.chunks[turn] = load_packed(line, (row.member + turn * row.team) * WIDTH, row.width);
  }
  return kept;
}

// Each turn but the last is for one chunk that is held.
#define FOR_EACH_TURN UNROLL for (int turn = 0; turn <= HELD; ++turn)
#define FOR_EACH_CHUNK(first, row)                                     \
  FOR_EACH_TURN                                                        \
  for (Index first = (row.member + turn * row.team) * WIDTH, more = 1; \
       more != 0 && first < row.width; first += row.team * WIDTH, more = turn == HELD ? 1 : 0)
#define VALUES_OF(kept)                                                                 \
  values_in(turn < HELD ? kept.chunks[turn] : load_packed(kept.line, first, row.width), \
            kept.line.dtype)

DEVICE f32 row_maximum(Row row, Held x, Scratch scratch) {
  f32 maximum = -INFINITY;
  FOR_EACH_CHUNK(first, row) {
    const Values values = VALUES_OF(x);
    FOR_EACH_LANE(i) if (first + i < row.width) maximum = larger(maximum, values.at[i]);
  }
  return TEAM_MAXIMUM(maximum, row.team);
}

DEVICE f32 row_exp_sum(Row row, Held x, f32 shift, Scratch scratch) {
  f32 sum = 0.0f;
  FOR_EACH_CHUNK(first, row) {
    const Values values = VALUES_OF(x);
    FOR_EACH_LANE(i) if (first + i < row.width) sum += exp(values.at[i] - shift);
  }
  return TEAM_SUM(sum, row.team);
}

// What standardises a row. Its mean is `centre + rest`: the factor would magnify whatever one float
// loses of it.
STRUCT(Standard) {
  f32 centre;
  f32 rest;
  f32 factor;
};

DEVICE f32 standardised(f32 value, Standard standard) {
  return (value - standard.centre - standard.rest) * standard.factor;
}

// The centre is measured from the first value, so that of equal values it is exactly their own. If
// the row is not to be `centred`, it is 0.
DEVICE Standard row_standard(Row row, Held x, bool centred, f32 epsilon, Scratch scratch) {
  const f32 count = AS(f32, row.width);
  Standard standard;
  standard.centre = 0.0f;
  if (centred) {
    const f32 origin = row.width > 0 ? get(x.line, 0) : 0.0f;
    f32 sum = 0.0f;
    FOR_EACH_CHUNK(first, row) {
      const Values values = VALUES_OF(x);
      FOR_EACH_LANE(i) if (first + i < row.width) sum += values.at[i] - origin;
    }
    standard.centre = origin + TEAM_SUM(sum, row.team) / count;
  }
  f32 rest = 0.0f;
  f32 squares = 0.0f;
  FOR_EACH_CHUNK(first, row) {
    const Values values = VALUES_OF(x);
    FOR_EACH_LANE(i) {
      const f32 away = first + i < row.width ? values.at[i] - standard.centre : 0.0f;
      rest += away;
      squares = fma(away, away, squares);
    }
  }
  standard.rest = centred ? TEAM_SUM(rest, row.team) / count : 0.0f;
  const f32 variance = TEAM_SUM(squares, row.team) / count - standard.rest * standard.rest;
  standard.factor = 1.0f / sqrt(larger(variance, 0.0f) + epsilon);
  return standard;
}
