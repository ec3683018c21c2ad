// Passing a program's i64 ids to the kernels that take i32. An empty handle is left as it is.
#pragma once

#include "operators/expressions/expression.hpp"
#include "operators/ops/operands.hpp"

namespace tenon::detail {

inline bool is_wide(std::string_view call, const Stream& stream, const NamedOperand& ids) {
  if (!ids.tensor || ids.tensor.dtype() == DType::i32) return false;
  if (ids.tensor.dtype() != DType::i64) {
    refuse_operands(call, concat(ids.name, " must be i32 or i64"), {ids});
  }
  require_reals(call, stream, {ids});
  return true;
}

// An id that does not fit becomes `bad`, which the kernel must find to be bad data.
inline Tensor narrowed(std::string_view call, const Stream& stream, const NamedOperand& ids,
                       std::int32_t bad = INT32_MIN) {
  if (!is_wide(call, stream, ids)) return ids.tensor;
  const Expr narrow = expr::cast(ids.tensor, DType::i32);
  return evaluate(call, stream, expr::select(narrow == ids.tensor, narrow, bad));
}

// No class is negative, so any such label that is not ignored is bad.
inline Tensor narrowed_labels(std::string_view call, const Stream& stream, const Tensor& labels,
                              std::int64_t ignore_index) {
  return narrowed(call, stream, {"labels", labels}, ignore_index == -1 ? -2 : -1);
}

// For positions, of which a kernel takes any.
inline Tensor narrowed_positions(std::string_view call, const Stream& stream,
                                 const NamedOperand& positions) {
  if (!is_wide(call, stream, positions)) return positions.tensor;
  const Expr narrow = expr::cast(positions.tensor, DType::i32);
  return evaluate(call, stream,
                  expr::checked(narrow, narrow == positions.tensor, "a position must fit an i32"));
}

}  // namespace tenon::detail
