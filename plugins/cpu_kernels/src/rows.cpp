#include "rows.hpp"

#include <cstring>

#include "axes.hpp"

namespace tenon::cpu {

void read_into(Row row, Index n, float* buffer) {
  if (n == 0) return;
  if (row.stride == 0) {
    read_into({row.data, row.dtype, 1}, 1, buffer);
    std::fill_n(buffer, n, buffer[0]);
  } else if (row.plain()) {
    std::memcpy(buffer, row.data, n * sizeof(float));
  } else if (row.dtype == TENON_F32) {
    for (Index i = 0; i < n; ++i) buffer[i] = row.as()[i * row.stride];
  } else if (row.stride == 1) {
    row_math().widen(row.dtype, row.as<std::uint16_t>(), buffer, n);
  } else {
    const auto widen = row.dtype == TENON_F16 ? hal::f16_to_float : hal::bf16_to_float;
    for (Index i = 0; i < n; ++i) buffer[i] = widen(row.as<std::uint16_t>()[i * row.stride]);
  }
}

void write(const float* values, Row row, Index n) {
  if (n == 0) return;
  if (row.plain()) {
    if (values != row.as()) std::memcpy(row.data, values, n * sizeof(float));
  } else if (row.dtype == TENON_F32) {
    for (Index i = 0; i < n; ++i) row.as()[i * row.stride] = values[i];
  } else if (row.stride == 1) {
    row_math().narrow(row.dtype, values, row.as<std::uint16_t>(), n);
  } else {
    const auto narrow = row.dtype == TENON_F16 ? hal::float_to_f16 : hal::float_to_bf16;
    for (Index i = 0; i < n; ++i) row.as<std::uint16_t>()[i * row.stride] = narrow(values[i]);
  }
}

void write_all(float value, Row row, Index n) {
  RunBuffer buffer;
  std::fill_n(buffer.values, std::min(n, run_length), value);
  for (Index i = 0; i < n; i += run_length) write(buffer, row.from(i), std::min(run_length, n - i));
}

Matrix read_into(const Matrix& matrix, float* buffer, Index stride) {
  const Index columns = matrix.columns;
  if (stride == columns && matrix.row_stride == columns && matrix.row(0).stride == 1) {
    read_into(matrix.row(0), matrix.rows * columns, buffer);
  } else {
    // The hardware does not see short, distant rows coming.
    constexpr Index rows_ahead = 6;
    const Index fetched = std::min<Index>(columns * hal::element_size(matrix.dtype), 512);
    for (Index r = 0; r < matrix.rows; ++r) {
      const std::byte* const ahead = matrix.row(std::min(r + rows_ahead, matrix.rows - 1)).data;
      for (Index byte = 0; matrix.column_stride == 1 && byte < fetched; byte += 64) {
        __builtin_prefetch(ahead + byte);
      }
      read_into(matrix.row(r), columns, buffer + r * stride);
      std::fill_n(buffer + r * stride + columns, stride - columns, 0.F);
    }
  }
  return plain_matrix(buffer, matrix.rows, columns, stride);
}

void write(const Matrix& values, const Matrix& matrix) {
  for (Index r = 0; r < matrix.rows; ++r) write(values.row(r).as(), matrix.row(r), matrix.columns);
}

void for_runs(std::initializer_list<Operand> operands, Index cost,
              Callback<const Row*, Index, Index> body) {
  const Operand* const all = operands.begin();
  Axes outer;
  for (int axis = 0; axis < all->rank; ++axis) {
    Axis each{all->shape[axis], {}};
    for (std::size_t i = 0; i < operands.size(); ++i) each.strides[i] = all[i].strides[axis];
    outer.add(each);
  }
  const Index elements = outer.count();
  if (elements == 0) return;
  const Axis inner = outer.remove_innermost();
  const Strips runs{outer, inner, run_length};
  const Index count = runs.count(), pieces = divide_up(inner.extent, run_length);
  for_ranges(count, elements / count * cost, [&](Index begin, Index end) {
    Index start = begin / pieces * inner.extent + begin % pieces * run_length;
    runs.visit(begin, end, [&](const Offsets& at, Index n) {
      Row rows[std::tuple_size_v<Offsets>];
      for (std::size_t i = 0; i < operands.size(); ++i)
        rows[i] = row_at(all[i], at[i], inner.strides[i]);
      body(rows, n, std::exchange(start, start + n));
    });
  });
}

}  // namespace tenon::cpu
