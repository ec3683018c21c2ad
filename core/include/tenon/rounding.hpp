// Products that may trade precision for speed.
#pragma once

#include "tenon/ops.hpp"

namespace tenon::ops {

// What a product may do to its operands. A device is free not to.
enum class Rounding : int {
  exact = 0,
  tf32 = 1,        // round f32 operands to 10 bits of mantissa
  to_weights = 2,  // round the first operand to the dtype of the second
  any = 3,
};

// As in ops.hpp. `bias` and `out` may be empty.
TENON_API Tensor matmul(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& bias,
                        const Tensor& out, Rounding rounding);
TENON_API void matmul_add(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out,
                          Rounding rounding);
TENON_API Tensor linear(const Stream& stream, const Tensor& x, const Tensor& weight,
                        const Tensor& bias, const Tensor& out, Rounding rounding);

}  // namespace tenon::ops
