// For kernels in which a team takes a row of floats. They pass over it several times, and all but
// the first find it in the cache.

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

#define FOR_EACH_CHUNK(first, row) \
  for (Index first = row.member * WIDTH; first < row.width; first += row.team * WIDTH)

DEVICE f32 row_maximum(Row row, Line x, Scratch scratch) {
  f32 maximum = -INFINITY;
  FOR_EACH_CHUNK(first, row) {
    const Values values = load_values(x, first, row.width);
    FOR_EACH_LANE(i) if (first + i < row.width) maximum = larger(maximum, values.at[i]);
  }
  return TEAM_MAXIMUM(maximum, row.team);
}

DEVICE f32 row_exp_sum(Row row, Line x, f32 shift, Scratch scratch) {
  f32 sum = 0.0f;
  FOR_EACH_CHUNK(first, row) {
    const Values values = load_values(x, first, row.width);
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
DEVICE Standard row_standard(Row row, Line x, bool centred, f32 epsilon, Scratch scratch) {
  const f32 count = AS(f32, row.width);
  Standard standard;
  standard.centre = 0.0f;
  if (centred) {
    const f32 origin = row.width > 0 ? get(x, 0) : 0.0f;
    f32 sum = 0.0f;
    FOR_EACH_CHUNK(first, row) {
      const Values values = load_values(x, first, row.width);
      FOR_EACH_LANE(i) if (first + i < row.width) sum += values.at[i] - origin;
    }
    standard.centre = origin + TEAM_SUM(sum, row.team) / count;
  }
  f32 rest = 0.0f;
  f32 squares = 0.0f;
  FOR_EACH_CHUNK(first, row) {
    const Values values = load_values(x, first, row.width);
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
