// Matrix products on the calling thread. Callers divide the work, so that each part converts its
// own panels.
#pragma once

#include "rows.hpp"

namespace tenon::cpu {

// out = a b + bias, plus the old out with `accumulate`.
struct Multiplication {
  Matrix a, b, out;
  Row bias;  // with no data if there is none
  bool accumulate;
  bool may_round_a = false;  // to the dtype of b

  Multiplication row_range(Index first, Index count) const {
    return {
        a.row_range(first, count), b, out.row_range(first, count), bias, accumulate, may_round_a};
  }
  Multiplication column_range(Index first, Index count) const {
    return {a,
            b.column_range(first, count),
            out.column_range(first, count),
            bias.data != nullptr ? bias.from(first) : bias,
            accumulate,
            may_round_a};
  }
};

// For any mixture of f16, bf16 and f32.
void multiply(const Multiplication& m);

// For f64, or one integer dtype.
void multiply_wide(const Multiplication& m);

}  // namespace tenon::cpu
