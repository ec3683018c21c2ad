// Reading and writing rows of any real dtype as f32, f64 or i64.
#pragma once

#include <cmath>
#include <type_traits>

#include "rows.hpp"

namespace tenon::cpu {

template <typename T>
inline constexpr tenon_dtype dtype_of = std::is_same_v<T, float>    ? TENON_F32
                                        : std::is_same_v<T, double> ? TENON_F64
                                                                    : TENON_I64;

// Calls `visit` with a value of the type of f32, f64 or i64.
template <typename Visit>
void with_working_type(tenon_dtype dtype, Visit visit) {
  if (dtype == TENON_F32) return visit(float{});
  dtype == TENON_F64 ? visit(double{}) : visit(Index{});
}

template <typename T>
bool is_array_of(Row row) {
  return row.dtype == dtype_of<T> && row.stride == 1;
}

template <typename T>
Row array_row(T* values) {
  using Value = std::remove_const_t<T>;
  return {reinterpret_cast<std::byte*>(const_cast<Value*>(values)), dtype_of<Value>, 1};
}

// The row's own memory if it is an array of T, else `buffer` with its values.
template <typename T>
const T* read_as(Row row, Index n, T* buffer) {
  if (is_array_of<T>(row)) return row.as<T>();
  copy_row(row, array_row(buffer), n);
  return buffer;
}

// Where to compute a row's new values.
template <typename T>
T* staging_as(Row row, T* buffer) {
  return is_array_of<T>(row) ? row.as<T>() : buffer;
}

// Does nothing if the values are the row's own memory.
template <typename T>
void write_as(const T* values, Row row, Index n) {
  if (values != row.as<T>()) copy_row(array_row(values), row, n);
}

// Integers wrap.
template <typename T>
T plus(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

template <typename T>
T times(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  } else {
    return a * b;
  }
}

// Whether `x` takes the place of the largest, or else smallest, value so far. The first of equal
// values stays, as does the first NaN.
template <bool largest, typename T>
bool beats(T x, T best) {
  return !(largest ? x <= best : x >= best) && !std::isnan(best);
}

}  // namespace tenon::cpu
