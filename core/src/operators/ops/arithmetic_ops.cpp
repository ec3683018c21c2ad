// The elementwise functions. Each runs as its own operator for the dtypes that this takes, and as
// an expression for the others.
#include "operators/expressions/expression.hpp"
#include "operators/ops/kind_names.hpp"
#include "operators/ops/operands.hpp"
#include "operators/tensor/tensor_state.hpp"
#include "tenon/math.hpp"

namespace tenon::ops {
namespace {

using namespace detail;

// The shape that the operands broadcast to, which `out` must have if it is given.
Shape common_shape(std::string_view op, std::initializer_list<NamedOperand> operands,
                   const Tensor& out) {
  require(op, operands);
  Shape shape;
  for (const NamedOperand& operand : operands) {
    if (!broadcast(shape, operand.tensor.shape())) {
      refuse_operands(op, "the shapes do not broadcast", operands);
    }
  }
  if (out && (!broadcast(shape, out.shape()) || shape != out.shape())) {
    refuse_operands(op, "the operands do not broadcast to out's shape " + to_string(out.shape()),
                    operands);
  }
  return shape;
}

std::string_view name_of(const hal::Schema& schema, std::int64_t kind) {
  return shown_name(schema, {&kind, 1});
}

inline bool same_shape(const Tensor& a, const Tensor& b) {
  if (!a || !b) return false;
  const Shape& first = state_of(a).shape;
  const Shape& second = state_of(b).shape;
  bool same = first.size() == second.size();
  for (std::size_t axis = 0; same && axis < first.size(); ++axis)
    same = first[axis] == second[axis];
  return same;
}

Expr operand(std::string_view op, const Stream& stream, const Tensor& x, const Tensor& out) {
  require(op, {{"x", x}});
  require_reals(op, stream, {{"x", x}, {"out", out}});
  return x;
}

// Whether the operator `binary` takes these dtypes.
inline bool is_plain(schemas::binary::Kind kind, const Tensor& a, const Tensor& b,
                     const Tensor& out) {
  const DType first = state_of(a).dtype;
  const bool floats = is_among(hal::dtypes::floats, first);
  const auto goes_with_a = [&](DType other) {
    return floats ? is_among(hal::dtypes::floats, other) : other == first;
  };
  if (!floats && (kind == schemas::binary::divide || !is_among(hal::dtypes::indices, first)))
    return false;
  if (!goes_with_a(state_of(b).dtype)) return false;
  if (!out) return true;
  return schemas::binary::compares(kind) ? state_of(out).dtype == DType::boolean
                                         : goes_with_a(state_of(out).dtype);
}

Tensor broadcast_binary(const Stream& stream, schemas::binary::Kind kind, const Tensor& a,
                        const Tensor& b, const Tensor& out) {
  const auto dtype = [&] {
    if (schemas::binary::compares(kind)) return DType::boolean;
    return a.dtype() == b.dtype() ? a.dtype() : DType::f32;
  };
  if (!out && same_shape(a, b) && is_plain(kind, a, b, out)) {
    Tensor result = empty(stream, a.shape(), dtype());
    dispatch(stream, schemas::binary::schema, {&a, &b, &result}, {kind});
    return result;
  }
  const std::string_view op = name_of(schemas::binary::schema, kind);
  const Shape shape = common_shape(op, {{"a", a}, {"b", b}}, out);
  if (!is_plain(kind, a, b, out)) {
    require_reals(op, stream, {{"a", a}, {"b", b}, {"out", out}});
    return evaluate(op, stream, apply(schemas::binary::opcodes[kind], a, b), out);
  }
  Tensor result = output(op, stream, out, shape, dtype());
  const Tensor wide_a = expanded(a, shape);
  const Tensor wide_b = expanded(b, shape);
  dispatch(stream, {op, "a, b and out that broadcast", {{"a", a}, {"b", b}, {"out", out}}},
           schemas::binary::schema, {&wide_a, &wide_b, &result}, {kind});
  return result;
}

// With one shape throughout, this adds nothing to the launch but the comparisons.
inline void binary(const Stream& stream, schemas::binary::Kind kind, const Tensor& a,
                   const Tensor& b, const Tensor& out) {
  if (same_shape(a, out) && same_shape(b, out) && is_plain(kind, a, b, out)) [[likely]] {
    dispatch(stream, schemas::binary::schema, {&a, &b, &out}, {kind});
  } else {
    require(name_of(schemas::binary::schema, kind), {{"out", out}});
    broadcast_binary(stream, kind, a, b, out);
  }
}

Tensor unary(const Stream& stream, schemas::unary::Kind kind, const Tensor& x, const Tensor& out,
             double scale = 1, double offset = 0) {
  if (!out && x && is_float(x.dtype())) {
    Tensor result = empty(stream, x.shape(), x.dtype());
    dispatch(stream, schemas::unary::schema, {&x, &result}, {kind}, {real(scale), real(offset)});
    return result;
  }
  const std::string_view op = name_of(schemas::unary::schema, kind);
  const Shape shape = common_shape(op, {{"x", x}}, out);
  if (!is_float(x.dtype()) || (out && !is_float(out.dtype()))) {
    const Expr value = operand(op, stream, x, out);
    return evaluate(op, stream,
                    kind == schemas::unary::affine ? scale * value + offset
                                                   : apply(schemas::unary::opcodes[kind], value),
                    out);
  }
  Tensor result = output(op, stream, out, shape, x.dtype());
  const Tensor wide = expanded(x, shape);
  dispatch(stream, {op, "x and out that broadcast", {{"x", x}, {"out", out}}},
           schemas::unary::schema, {&wide, &result}, {kind}, {real(scale), real(offset)});
  return result;
}

}  // namespace

Tensor add(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::add, a, b, {});
}
void add(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::add, a, b, out);
}

Tensor subtract(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::subtract, a, b, {});
}
void subtract(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::subtract, a, b, out);
}

Tensor multiply(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::multiply, a, b, {});
}
void multiply(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::multiply, a, b, out);
}

Tensor divide(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::divide, a, b, {});
}
void divide(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::divide, a, b, out);
}

Tensor minimum(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::minimum, a, b, {});
}
void minimum(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::minimum, a, b, out);
}

Tensor maximum(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::maximum, a, b, {});
}
void maximum(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::maximum, a, b, out);
}

Tensor equal(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::equal, a, b, {});
}
void equal(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::equal, a, b, out);
}

Tensor less(const Stream& stream, const Tensor& a, const Tensor& b) {
  return broadcast_binary(stream, schemas::binary::less, a, b, {});
}
void less(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& out) {
  binary(stream, schemas::binary::less, a, b, out);
}

Tensor select(const Stream& stream, const Tensor& condition, const Tensor& a, const Tensor& b,
              const Tensor& out) {
  const Shape shape = common_shape("select", {{"condition", condition}, {"a", a}, {"b", b}}, out);
  if (condition.dtype() == DType::boolean &&
      (a.dtype() != b.dtype() || (out && out.dtype() != a.dtype()))) {
    require_reals("select", stream, {{"condition", condition}, {"a", a}, {"b", b}, {"out", out}});
    const bool gives_f32 = !out && is_float(a.dtype()) && is_float(b.dtype());
    return evaluate("select", stream, expr::select(condition, a, b),
                    gives_f32 ? empty(stream, shape) : out);
  }
  Tensor result = output("select", stream, out, shape, a.dtype());
  const Tensor wide_condition = expanded(condition, shape);
  const Tensor wide_a = expanded(a, shape);
  const Tensor wide_b = expanded(b, shape);
  dispatch(stream,
           {"select",
            "condition, a, b and out that broadcast",
            {{"condition", condition}, {"a", a}, {"b", b}, {"out", out}}},
           schemas::select::schema, {&wide_condition, &wide_a, &wide_b, &result});
  return result;
}

Tensor exp(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::exp, x, out);
}
Tensor log(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::log, x, out);
}
Tensor sqrt(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::sqrt, x, out);
}
Tensor gelu(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::gelu, x, out);
}
Tensor gelu_tanh(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::gelu_tanh, x, out);
}
Tensor silu(const Stream& stream, const Tensor& x, const Tensor& out) {
  return unary(stream, schemas::unary::silu, x, out);
}
Tensor affine(const Stream& stream, const Tensor& x, double scale, double offset,
              const Tensor& out) {
  return unary(stream, schemas::unary::affine, x, out, scale, offset);
}

Tensor relu(const Stream& stream, const Tensor& x, const Tensor& out) {
  return evaluate("relu", stream, expr::maximum(operand("relu", stream, x, out), Expr(false)), out);
}
Tensor tanh(const Stream& stream, const Tensor& x, const Tensor& out) {
  return evaluate("tanh", stream, expr::tanh(operand("tanh", stream, x, out)), out);
}
Tensor sigmoid(const Stream& stream, const Tensor& x, const Tensor& out) {
  return evaluate("sigmoid", stream, expr::sigmoid(operand("sigmoid", stream, x, out)), out);
}

Tensor clamp(const Stream& stream, const Tensor& x, const Expr& low, const Expr& high,
             const Tensor& out) {
  const Expr value = operand("clamp", stream, x, out);
  if (Shape shape = x.shape(); !broadcast(shape, low.shape()) || !broadcast(shape, high.shape())) {
    refuse_operands("clamp",
                    detail::concat("the bounds' shapes ", low.shape(), " and ", high.shape(),
                                   " do not broadcast with x"),
                    {{"x", x}});
  }
  return evaluate("clamp", stream, expr::minimum(expr::maximum(value, low), high), out);
}

}  // namespace tenon::ops
