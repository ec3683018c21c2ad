// The reductions.
#include <cmath>

#include "operators/expressions/expression.hpp"
#include "operators/ops/kind_names.hpp"
#include "operators/ops/operands.hpp"
#include "tenon/math.hpp"
#include "tenon/transfer.hpp"

namespace tenon::ops {
namespace {

using namespace detail;
using Kind = schemas::fold::Kind;

// A call of `fold`.
class Folding {
 public:
  Folding(std::string_view op, const Stream& stream, const Tensor& x, const Axes& over,
          const Tensor& out)
      : op_(op), stream_(stream), x_(x), out_(out) {
    require(op, {{"x", x}});
    require_reals(op, stream, {{"x", x}, {"out", out}});
    if (over.is_all()) axes_ = (1U << x.shape().size()) - 1;
    for (const std::int64_t axis : over.listed()) {
      const unsigned bit = 1U << place_of(op, {"x", x}, axis);
      if ((axes_ & bit) != 0)
        refuse_operands(op, "the axes " + to_string(over.listed()) + " name one twice", {{"x", x}});
      axes_ |= bit;
    }
    for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
      const bool folded = ((axes_ >> axis) & 1U) != 0;
      kept_.push_back(folded ? 1 : x.shape()[axis]);
      if (!folded || over.is_kept()) shape_.push_back(kept_[axis]);
    }
  }

  DType dtype_of(Kind kind) const {
    const DType dtype = is_float(x_.dtype()) ? DType::f32 : x_.dtype();
    if (kind == Kind::mean) return as_floating(dtype);
    return kind == Kind::sum || kind == Kind::product ? accumulated(dtype) : dtype;
  }

  Tensor temporary(Kind kind) const { return empty(stream_, shape_, dtype_of(kind)); }
  // The caller's `out`, or a new tensor.
  Tensor result(DType dtype) const {
    require_storable(op_, dtype, out_);
    return output(op_, stream_, out_, shape_, dtype);
  }

  void run(Kind kind, const Tensor& values, const Tensor& index = {}, const Tensor& spread = {},
           double correction = 0) const {
    const auto with_axes = [&](const Tensor& tensor) {
      return tensor ? tensor.view(kept_) : tensor;
    };
    const Tensor written[]{with_axes(values), with_axes(index), with_axes(spread)};
    dispatch(stream_, {op_, "x [...], and out without the axes", {{"x", x_}, {"out", out_}}},
             schemas::fold::schema, {&x_, &written[0], &written[1], &written[2]}, {kind, axes_},
             {real(correction)});
  }

  Tensor values(Kind kind) const {
    Tensor made = result(dtype_of(kind));
    run(kind, made);
    return made;
  }

  Tensor indices(Kind kind, DType dtype = DType::i64) const {
    Tensor made = result(dtype);
    run(kind, temporary(kind), made);
    return made;
  }

 private:
  std::string_view op_;
  const Stream& stream_;
  const Tensor& x_;
  Tensor out_;
  unsigned axes_ = 0;
  Shape kept_;   // with extent 1 on the folded axes
  Shape shape_;  // of the result
};

// Whether `reduce` takes the dtypes.
bool is_plain(const Tensor& x, const Tensor& out) {
  return x && is_float(x.dtype()) && (!out || is_float(out.dtype()));
}

Tensor reduce(const Stream& stream, schemas::reduce::Kind kind, const Tensor& x, int axis,
              const Tensor& out) {
  const std::int64_t attribute = kind;
  const std::string_view op = shown_name(schemas::reduce::schema, {&attribute, 1});
  const std::size_t place = place_of(op, {"x", x}, axis);
  const Shape& shape = x.shape();
  const Shape before = axes(shape, 0, place);
  const Shape after = axes(shape, place + 1, shape.size());
  const std::int64_t outer = detail::product(before), inner = detail::product(after);
  Written result(stream, output(op, stream, out, joined(before, after), DType::f32),
                 {outer, inner});
  const Tensor folded = shaped(stream, x, {outer, shape[place], inner});
  dispatch(stream, {op, "x [...], and out without the axis", {{"x", x}, {"out", out}}},
           schemas::reduce::schema, {&folded, result.operand()}, {kind});
  return result.finish();
}

// What the operator `argmax` does, for any dtypes.
Tensor argmax_of_numbers(const Stream& stream, const Tensor& x, const Tensor& out) {
  constexpr std::string_view op = "argmax";
  const Folding rows(op, stream, x, -1, out);
  if (x.extent(-1) == 0) return evaluate(op, stream, -1, rows.result(DType::i32));
  if (!is_floating(x.dtype())) return rows.indices(Kind::maximum, DType::i32);
  const Expr value = x;
  const Tensor numbers = evaluate(
      op, stream,
      expr::select(value != value, -INFINITY, value));  // NOLINT(misc-redundant-expression)
  const Tensor is_largest = evaluate(op, stream, value == max(stream, numbers, Axes(-1).kept()));
  Tensor result = rows.result(DType::i32);
  const Tensor any = empty(stream, result.shape(), DType::boolean);
  Folding(op, stream, is_largest, -1, out).run(Kind::maximum, any, result);
  return evaluate(op, stream, expr::select(any, result, -1), result);
}

}  // namespace

Tensor sum(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return is_plain(x, out) ? reduce(stream, schemas::reduce::sum, x, axis, out)
                          : sum(stream, x, Axes(axis), out);
}

Tensor max(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return is_plain(x, out) ? reduce(stream, schemas::reduce::max, x, axis, out)
                          : max(stream, x, Axes(axis), out);
}

Tensor sum_of_squares(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  if (is_plain(x, out)) return reduce(stream, schemas::reduce::sum_of_squares, x, axis, out);
  constexpr std::string_view op = "sum_of_squares";
  const Folding given(op, stream, x, axis, out);
  const Expr wide = expr::cast(x, given.dtype_of(Kind::sum));
  return Folding(op, stream, evaluate(op, stream, wide * wide), axis, out).values(Kind::sum);
}

Tensor argmax(const Stream& stream, const Tensor& x, const Tensor& out) {
  require("argmax", {{"x", x}}, 1);
  if (!is_float(x.dtype()) || (out && out.dtype() == DType::i64))
    return argmax_of_numbers(stream, x, out);
  const Shape leading = axes(x.shape(), 0, x.shape().size() - 1);
  Written result(stream, output("argmax", stream, out, leading, DType::i32),
                 {detail::product(leading)});
  const Tensor rows = shaped(stream, x, as_rows(x.shape()));
  dispatch(stream, {"argmax", "x [..., N] and out [...]", {{"x", x}, {"out", out}}},
           schemas::argmax::schema, {&rows, result.operand()});
  return result.finish();
}

Tensor sum(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("sum", stream, x, axes, out).values(Kind::sum);
}
Tensor product(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("product", stream, x, axes, out).values(Kind::product);
}
Tensor mean(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("mean", stream, x, axes, out).values(Kind::mean);
}
Tensor min(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("min", stream, x, axes, out).values(Kind::minimum);
}
Tensor max(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("max", stream, x, axes, out).values(Kind::maximum);
}
Tensor argmin(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("argmin", stream, x, axes, out).indices(Kind::minimum);
}
Tensor argmax(const Stream& stream, const Tensor& x, const Axes& axes, const Tensor& out) {
  return Folding("argmax", stream, x, axes, out).indices(Kind::maximum);
}

Tensor variance(const Stream& stream, const Tensor& x, const Axes& axes, double correction,
                const Tensor& out) {
  const Folding folding("variance", stream, x, axes, out);
  Tensor result = folding.result(folding.dtype_of(Kind::mean));
  folding.run(Kind::mean, folding.temporary(Kind::mean), {}, result, correction);
  return result;
}

Moments mean_and_variance(const Stream& stream, const Tensor& x, const Axes& axes,
                          double correction) {
  const Folding folding("mean_and_variance", stream, x, axes, {});
  Moments result{folding.temporary(Kind::mean), folding.temporary(Kind::mean)};
  folding.run(Kind::mean, result.mean, {}, result.variance, correction);
  return result;
}

}  // namespace tenon::ops
