// The vector routines that reduce blocks of f32, f64 or i64, and join the blocks' results.
#pragma once

#include <tuple>

#include "simd.hpp"

namespace tenon::cpu {

enum class Fold : std::uint8_t {
  sum,
  product,
  minimum,
  maximum,
  mean,
  placed_minimum,
  placed_maximum,
  moments,
  sum_of_squares
};

// The results of some reductions, as arrays. Each Fold uses only those that it needs.
template <typename T>
struct Totals {
  T* value;
  Index* place;  // of the first minimum or maximum
  T* rest;       // with moments, what the mean in `value` has lost to rounding
  T* squares;    // with moments, the sum of the squared distances from the mean
};

// Blocks are short, since errors add up within them.
inline constexpr Index block_length = 4096;  // for `along`
inline constexpr Index block_rows = 16;      // for `down`

// No count is 0. `first` is the place of the first element that is reduced.
template <typename T>
struct FoldMath {
  tenon_dtype dtype;  // of `x`
  // Reduces each of `rows` runs of `n` elements, which start `stride` apart.
  void (*along)(const void* x, Index stride, Index rows, Index n, Index first,
                const Totals<T>& out);
  // Reduces each of `n` columns, at least lane_unit, of `count` rows that start at `x + offsets`.
  void (*down)(const void* x, const Index* offsets, Index count, Index n, Index first,
               const Totals<T>& out);
  // Adds to each of `n` totals of `count` elements that of the `later_count` which follow them.
  void (*join)(const Totals<T>& totals, Index count, const Totals<T>& later, Index later_count,
               Index n);
};

// One instruction set's routines, each table by Fold.
struct FoldTables {
  std::tuple<const FoldMath<float>*, const FoldMath<double>*, const FoldMath<Index>*> plain;
  const FoldMath<float>*f16, *bf16;
};

// The routines that read that dtype, if there are any, and else those that read T. Integers have
// no means, and only f32 has sums of squares.
template <typename T>
const FoldMath<T>& fold_math(Fold fold, tenon_dtype dtype);

}  // namespace tenon::cpu
