// Reading and writing float operands of any dtype and layout as plain f32, and walking operands of
// any rank.
#pragma once

#include <initializer_list>

#include "arguments.hpp"
#include "simd.hpp"

namespace tenon::cpu {

inline constexpr int max_rank = hal::max_rank;

// Rows are worked on in runs of at most this many elements, which stay in the first-level cache.
inline constexpr Index run_length = 1024;
struct alignas(64) RunBuffer {
  float values[run_length];
  operator float*() { return values; }
};

void read_into(Row row, Index n, float* buffer);

// The row's own memory if it is plain f32, else `buffer` with its values.
inline const float* read(Row row, Index n, float* buffer) {
  if (row.plain()) return row.as();
  read_into(row, n, buffer);
  return buffer;
}
inline const float* read(Row row, Index n, Scratch& scratch) {
  return row.plain() ? row.as() : read(row, n, scratch.take(n));
}

// Where to compute a row's new values: in its own memory if it is plain f32.
inline float* staging(Row row, float* buffer) { return row.plain() ? row.as() : buffer; }

// Does nothing if the values are the row's own memory.
void write(const float* values, Row row, Index n);

void write_all(float value, Row row, Index n);

// Calls `visit` with a value of the unsigned type that is as large as the dtype.
template <typename Visit>
void with_bits(tenon_dtype dtype, Visit visit) {
  switch (hal::element_size(dtype)) {
    case 1:
      return visit(std::uint8_t{});
    case 2:
      return visit(std::uint16_t{});
    case 4:
      return visit(std::uint32_t{});
    default:
      return visit(std::uint64_t{});
  }
}

// Copies and casts as the copy operator does.
void copy_row(Row source, Row target, Index n);

struct Matrix {
  std::byte* data;
  tenon_dtype dtype;
  Index rows, columns;
  Index row_stride, column_stride;

  Row row(Index r) const {
    return {data + r * row_stride * hal::element_size(dtype), dtype,
            columns == 1 ? 1 : column_stride};
  }
  Matrix transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
  // At most `count` rows, from `first`.
  Matrix row_range(Index first, Index count) const {
    return {row(first).data, dtype,      std::min(count, rows - first),
            columns,         row_stride, column_stride};
  }
  Matrix column_range(Index first, Index count) const {
    return transposed().row_range(first, count).transposed();
  }
  // f32 rows that have no gaps and do not overlap.
  bool plain() const { return row(0).plain() && (rows == 1 || row_stride >= columns); }
  float* floats() const { return reinterpret_cast<float*>(data); }
};

inline Matrix plain_matrix(float* data, Index rows, Index columns, Index stride) {
  return {reinterpret_cast<std::byte*>(data), TENON_F32, rows, columns, stride, 1};
}

// Copies into rows that are `stride` apart, and zeroes the gaps between them.
Matrix read_into(const Matrix& matrix, float* buffer, Index stride);
void write(const Matrix& values, const Matrix& matrix);

// Covers up to four operands of one shape with runs, in parallel if `cost` per element makes it
// worthwhile. `body` gets each operand's run, their length, and the row-major index of their start.
void for_runs(std::initializer_list<Operand> operands, Index cost,
              Callback<const Row*, Index, Index> body);

}  // namespace tenon::cpu
