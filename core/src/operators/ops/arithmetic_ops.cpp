// The wrappers of the elementwise operators and the reductions.
#include "operators/ops/kind_names.hpp"
#include "operators/ops/operands.hpp"
#include "operators/tensor/tensor_state.hpp"
#include "tenon/ops.hpp"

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

Tensor broadcast_binary(const Stream& stream, schemas::binary::Kind kind, const Tensor& a,
                        const Tensor& b, const Tensor& out) {
  const auto dtype = [&] {
    if (schemas::binary::compares(kind)) return DType::boolean;
    return a.dtype() == b.dtype() ? a.dtype() : DType::f32;
  };
  if (!out && same_shape(a, b)) {
    Tensor result = empty(stream, a.shape(), dtype());
    dispatch(stream, schemas::binary::schema, {&a, &b, &result}, {kind});
    return result;
  }
  const std::string_view op = name_of(schemas::binary::schema, kind);
  const Shape shape = common_shape(op, {{"a", a}, {"b", b}}, out);
  Tensor result = output(op, stream, out, shape, dtype());
  const Tensor wide_a = expanded(a, shape);
  const Tensor wide_b = expanded(b, shape);
  dispatch(stream, {op, "a, b and out that broadcast", {{"a", a}, {"b", b}, {"out", out}}},
           schemas::binary::schema, {&wide_a, &wide_b, &result}, {kind});
  return result;
}

// With one shape throughout, this adds nothing to the launch but the comparison.
inline void binary(const Stream& stream, schemas::binary::Kind kind, const Tensor& a,
                   const Tensor& b, const Tensor& out) {
  if (same_shape(a, out) && same_shape(b, out)) [[likely]] {
    dispatch(stream, schemas::binary::schema, {&a, &b, &out}, {kind});
  } else {
    require(name_of(schemas::binary::schema, kind), {{"out", out}});
    broadcast_binary(stream, kind, a, b, out);
  }
}

Tensor unary(const Stream& stream, schemas::unary::Kind kind, const Tensor& x, const Tensor& out,
             double scale = 1, double offset = 0) {
  if (!out && x) {
    Tensor result = empty(stream, x.shape(), x.dtype());
    dispatch(stream, schemas::unary::schema, {&x, &result}, {kind}, {real(scale), real(offset)});
    return result;
  }
  const std::string_view op = name_of(schemas::unary::schema, kind);
  const Shape shape = common_shape(op, {{"x", x}}, out);
  Tensor result = output(op, stream, out, shape, x.dtype());
  const Tensor wide = expanded(x, shape);
  dispatch(stream, {op, "x and out that broadcast", {{"x", x}, {"out", out}}},
           schemas::unary::schema, {&wide, &result}, {kind}, {real(scale), real(offset)});
  return result;
}

Tensor reduce(const Stream& stream, schemas::reduce::Kind kind, const Tensor& x, int axis,
              const Tensor& out) {
  const std::string_view op = name_of(schemas::reduce::schema, kind);
  require(op, {{"x", x}});
  if (axis < -x.rank() || axis >= x.rank()) {
    refuse_operands(op, "there is no axis " + std::to_string(axis), {{"x", x}});
  }
  const Shape& shape = x.shape();
  const auto place = static_cast<std::size_t>(axis < 0 ? axis + x.rank() : axis);
  const Shape before = axes(shape, 0, place);
  const Shape after = axes(shape, place + 1, shape.size());
  Written result(stream, output(op, stream, out, joined(before, after), DType::f32),
                 {product(before), product(after)});
  const Tensor folded = shaped(stream, x, {product(before), shape[place], product(after)});
  dispatch(stream, {op, "x [...], and out without the axis", {{"x", x}, {"out", out}}},
           schemas::reduce::schema, {&folded, result.operand()}, {kind});
  return result.finish();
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

Tensor sum(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return reduce(stream, schemas::reduce::sum, x, axis, out);
}
Tensor max(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return reduce(stream, schemas::reduce::max, x, axis, out);
}
Tensor sum_of_squares(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return reduce(stream, schemas::reduce::sum_of_squares, x, axis, out);
}

Tensor argmax(const Stream& stream, const Tensor& x, const Tensor& out) {
  require("argmax", {{"x", x}}, 1);
  const Shape leading = axes(x.shape(), 0, x.shape().size() - 1);
  Written result(stream, output("argmax", stream, out, leading, DType::i32), {product(leading)});
  const Tensor rows = shaped(stream, x, as_rows(x.shape()));
  dispatch(stream, {"argmax", "x [..., N] and out [...]", {{"x", x}, {"out", out}}},
           schemas::argmax::schema, {&rows, result.operand()});
  return result.finish();
}

}  // namespace tenon::ops
