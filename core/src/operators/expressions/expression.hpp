// What an Expr handle points to, and how the core's own functions use expressions.
#pragma once

#include <span>

#include "operators/expressions/promotion.hpp"
#include "operators/ops/dispatch.hpp"
#include "support/access.hpp"
#include "tenon/hal/operators/map.hpp"
#include "tenon/map.hpp"

namespace tenon::detail {

using hal::operators::map::Op;

// A node of `map`; or a tensor if `op` is `end`, and a number if it is `scalar`.
struct ExprState {
  Op op = Op::end;
  tenon_dtype type = 0;  // in which the node works
  Promotion result;
  Shape shape;
  std::array<Expr, 3> sources{};
  int depth = 0;
  Tensor tensor;
  tenon_scalar value{};  // of a number, or the axis of `index`
  // If not empty, this is source 0, and bad data wherever source 1 is false.
  std::string_view requirement;
};

inline const ExprState& state_of(const Expr& value) { return Access::state(value, "Expr"); }

// With PyTorch's dtype for the result.
Expr apply(Op op, const Expr& a, const Expr& b = {}, const Expr& c = {});
// A division that keeps integers as they are, and checks their divisor.
Expr divided(std::string_view name, Op op, const Expr& a, const Expr& b);

// Throws unless those that are present are on the stream's device, with a dtype that `map` takes.
void require_reals(std::string_view call, const Stream& stream,
                   std::initializer_list<NamedOperand> operands);
// Throws unless `out` is absent, or may be given a result of that dtype.
void require_storable(std::string_view call, DType result, const Tensor& out);

// `ops::map`, under the name of the program's call, which lives as long as the process.
Tensor evaluate(std::string_view call, const Stream& stream, const Expr& value,
                const Tensor& out = {});
void evaluate(std::string_view call, const Stream& stream,
              std::span<const ops::Assignment> assignments);

}  // namespace tenon::detail
