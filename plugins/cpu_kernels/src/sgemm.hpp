// oneDNN's matrix product.
#pragma once

#include "rows.hpp"

namespace tenon::cpu {

// Has oneDNN generate its code, once. Call it before `sgemm`, and not from a stream's thread.
// Throws hal::Failure (TENON_OUT_OF_MEMORY), and can then be called again.
void prepare_sgemm();

inline bool suits_sgemm(const Matrix& matrix) {
  return matrix.plain() || matrix.transposed().plain();
}

// out = a b, or += with `accumulate`, on this thread alone. `out` is plain, and no extent is 0.
// Returns false, having done nothing, once the process is exiting: oneDNN then frees its code.
[[nodiscard]] bool sgemm(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate);

}  // namespace tenon::cpu
