// oneDNN's matrix product.
#pragma once

#include "rows.hpp"

namespace tenon::cpu {

// Call it before the others, and not from a stream's thread. Throws hal::Failure
// (TENON_OUT_OF_MEMORY), and can then be called again.
void prepare_onednn_matmul();

// Whether the processor multiplies bf16 itself.
bool has_bf16_products();

// Whether it has this dtype, and rows or columns that have no gaps and do not overlap.
bool suits_onednn(const Matrix& matrix, tenon_dtype dtype);

// out = a b, or += with `accumulate`, on this thread alone. `a` and `b` both suit f32 or both bf16,
// `out` is plain, and no extent is 0. Returns false, having done nothing, if oneDNN has no fast
// code for these bf16 matrices, or once the process is exiting.
[[nodiscard]] bool onednn_matmul(const Matrix& a, const Matrix& b, const Matrix& out,
                                 bool accumulate);

}  // namespace tenon::cpu
