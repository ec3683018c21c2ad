// What attention and its gradient share. Both go through the scores a tile at a time, so that the
// whole matrix never exists. A tile has a row for each pair of a query and a head, of the heads
// that share a group's keys, and a column for each key of a block.
#pragma once

#include <optional>

#include "rows.hpp"
#include "simd_attention.hpp"

namespace tenon::cpu::attending {

inline constexpr Index tile_rows = 96;
inline constexpr Index tile_keys = 528;

// An odd number of cache lines apart, rows do not compete for the same cache sets.
constexpr Index stride_for(Index columns) { return round_up(columns, lane_unit) | lane_unit; }
inline constexpr Index tile_stride = stride_for(tile_keys);

// Which keys the queries of one batch row see.
struct View {
  Index slot = 0, length = 0, offset = 0;
  bool causal = false;
  std::int32_t fault = 0;

  Index keys_seen_by(Index query) const {
    return causal ? std::clamp(query + offset + 1, Index{0}, length) : length;
  }
};

// Making it notes bad data.
struct Problem {
  const Operand &query, &key, &value, &lengths, &offsets;
  const Operand slots, bias;
  const bool causal;
  const float scale;
  std::optional<Dropout> dropout;
  const Index batch = query.shape[0], queries = query.shape[1], heads = query.shape[2];
  const Index keys = key.shape[1], groups = key.shape[2], group_size = heads / groups;
  const Index depth = query.shape[3], value_depth = value.shape[3];
  const Index group_rows = queries * group_size, group_tiles = divide_up(group_rows, tile_rows);

  // `bias_and_state` is null in version 1.
  Problem(const Arguments& arguments, const Operand& given_slots, const Operand* bias_and_state);

  View view(Index b) const;
  // The work of one row.
  Index row_cost() const { return keys * ((depth + value_depth) / 16 + 4) + 64; }
};

// The hardware does not see short, distant rows coming. Asking for them amid arithmetic is free.
inline void fetch(const std::byte* data, Index bytes) {
  for (Index byte = 0; byte < bytes; byte += 64) __builtin_prefetch(data + byte, 0, 2);
  asm volatile("");  // or GCC drops the calls, as having no effect
}
inline void fetch(Row row, Index n) {
  if (row.stride == 1) fetch(row.data, n * hal::element_size(row.dtype));
}

// One head of one batch row, with a row per position.
Matrix head_of(const Operand& x, Index b, Index head);

// The padding is zero too.
Matrix zeros(Index rows, Index columns, Scratch& scratch);
void scale_row(const Matrix& matrix, Index r, float factor);

// Rows in f32, padded with zeros to a multiple of lane_unit.
struct Copy {
  Matrix matrix;
  bool finite;
};

// At most `tile_keys` rows of one dtype and stride, times `scale`.
template <typename RowAt>
Copy copy_rows(const Matrix& out, float scale, RowAt row_at) {
  const std::byte* rows[tile_keys];
  tenon_dtype dtype = TENON_F32;
  for (Index r = 0; r < out.rows; ++r) {
    Row row = row_at(r);
    if (row.stride != 1) {
      read_into(row, out.columns, out.row(r).as());
      row = out.row(r);
    }
    rows[r] = row.data;
    dtype = row.dtype;
  }
  return {out, attention_math().copy_rows(
                   {rows, dtype, out.rows, out.columns, scale, out.floats(), out.row_stride})};
}

// out = a b, or += with `accumulate`, as far as `out` reaches. All are f32, and the rows of `b` and
// `out` go on to a multiple of lane_unit.
void multiply(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate);

// The part of a tile that is worked on is a staircase. A step's rows take the block's first
// `end_key` keys, and the keys from `first_key` are taken by no earlier row.
struct Step {
  Index first_row, end_row, first_key, end_key;

  Matrix rows_of(const Matrix& matrix) const {
    return matrix.row_range(first_row, end_row - first_row);
  }
  Matrix part_of(const Matrix& tile) const { return rows_of(tile).column_range(0, end_key); }
  Index padded_keys() const { return round_up(end_key, lane_unit); }
};

class Tile {
 public:
  // Past the group's last tile, it has no rows.
  Tile(const Problem& problem, Index b, Index group, Index number);

  Index rows() const { return rows_; }
  Index keys_seen() const { return places_[rows_ - 1].keys_seen; }

  // For an operand shaped like the queries or the result.
  Row row_of(const Operand& x, Index r) const {
    return x.row(b_, places_[r].query, places_[r].head);
  }
  void fetch(const Operand& x, Index r) const {
    if (r < rows_) attending::fetch(row_of(x, r), x.shape[3]);
  }
  Copy read(const Operand& x, float scale, Scratch& scratch) const;
  void write(const Matrix& values, const Operand& x) const;
  float& logsumexp(const Operand& x, Index r) const {
    return x.at<float>(b_, places_[r].head, places_[r].query);
  }

  // The steps for the block at `first_key`, which last until the next call. If all that is
  // multiplied is `finite`, a weight of 0 is as good as none: the steps then leave out what the
  // bias hides, and cover some unseen keys so as to be few. Otherwise they cover exactly what is
  // seen.
  std::span<const Step> steps(Index first_key, bool finite);
  // Adds the bias to a row's scores, and makes the unseen ones and the padding -inf. Returns how
  // many are seen.
  Index add_bias(Index r, Index first_key, const Step& step, float* scores) const;
  // What dropout multiplies a row's weights by, until the next call; null without dropout.
  const float* dropout_factors(Index r, Index first_key, const Step& step);

 private:
  struct Place {
    Index query, head, keys_seen;
    std::byte* bias;
  };

  Row bias_of(Index r, Index first_key) const {
    return {places_[r].bias + first_key * bias_step_, problem_.bias.dtype, bias_stride_};
  }

  const Problem& problem_;
  Index b_, rows_;
  Index bias_stride_ = 0, bias_step_ = 0;  // from key to key, in elements and in bytes
  Place places_[tile_rows];
  Step steps_[tile_rows];
  alignas(64) float factors_[tile_keys];
};

}  // namespace tenon::cpu::attending
