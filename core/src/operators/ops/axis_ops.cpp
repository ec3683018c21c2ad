// The functions that move, order and run through the elements along one axis.
#include <cmath>

#include "operators/expressions/expression.hpp"
#include "operators/ops/operands.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"
#include "tenon/math.hpp"
#include "tenon/transfer.hpp"

namespace tenon::ops {
namespace {

using namespace detail;

// Only a write of a whole storage ends the marks of bad data, which a replay may find there too.
bool needs_renewal(const TensorState& out) {
  const Lock lock = out.storage->device->lock();
  return use_of(out, false, true).whole && !out.repeats() &&
         (any_capture() || !out.storage->taint().empty());
}

Picked sorted(std::string_view op, const Stream& stream, const Tensor& x, std::size_t place,
              std::int64_t count, bool descending) {
  Shape shape = x.shape();
  shape[place] = count;
  Picked result{empty(stream, shape, x.dtype()), empty(stream, shape, DType::i64)};
  dispatch(stream, {op, "x [...]", {{"x", x}}}, schemas::sort::schema,
           {&x, &result.values, &result.indices}, {static_cast<std::int64_t>(place), descending});
  return result;
}

Picked scan(std::string_view op, const Stream& stream, schemas::scan::Kind kind, const Tensor& x,
            int axis, const Tensor& out = {}) {
  const auto place = static_cast<std::int64_t>(place_of(op, {"x", x}, axis));
  const bool picks = kind == schemas::scan::minimum || kind == schemas::scan::maximum;
  DType dtype = kind == schemas::scan::logsumexp ? as_floating(x.dtype()) : x.dtype();
  if (!picks) dtype = accumulated(dtype);
  require_storable(op, dtype, out);
  Picked result{output(op, stream, out, x.shape(), dtype),
                picks ? empty(stream, x.shape(), DType::i64) : Tensor{}};
  dispatch(stream, {op, "x and out [...]", {{"x", x}, {"out", out}}}, schemas::scan::schema,
           {&x, &result.values, &result.indices}, {place, kind});
  return result;
}

// What the index and the table broadcast to, with the index's extent on the axis.
Shape indexed_shape(std::string_view op, const Tensor& table, std::size_t place,
                    const Tensor& index) {
  require(op, {{"index", index}});
  Shape shape = table.shape();
  shape[place] = 1;
  if (index.rank() != table.rank() || !broadcast(shape, index.shape())) {
    refuse_operands(op, "index must have the table's rank, and broadcast with it on the other axes",
                    {{"table", table}, {"index", index}});
  }
  return shape;
}

bool is_whole(double value) { return std::abs(value) <= 0x1p53 && value == std::trunc(value); }

}  // namespace

Picked sort(const Stream& stream, const Tensor& x, int axis, bool descending) {
  const std::size_t place = place_of("sort", {"x", x}, axis);
  return sorted("sort", stream, x, place, x.shape()[place], descending);
}

Picked top_k(const Stream& stream, const Tensor& x, std::int64_t k, int axis, bool largest) {
  const std::size_t place = place_of("top_k", {"x", x}, axis);
  if (k < 0 || k > x.shape()[place]) {
    refuse_operands("top_k",
                    detail::concat("k is ", k, ", and must be from 0 to ", x.shape()[place]),
                    {{"x", x}});
  }
  return sorted("top_k", stream, x, place, k, largest);
}

Tensor cumsum(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return scan("cumsum", stream, schemas::scan::sum, x, axis, out).values;
}
Tensor cumprod(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return scan("cumprod", stream, schemas::scan::product, x, axis, out).values;
}
Tensor logcumsumexp(const Stream& stream, const Tensor& x, int axis, const Tensor& out) {
  return scan("logcumsumexp", stream, schemas::scan::logsumexp, x, axis, out).values;
}
Picked cummin(const Stream& stream, const Tensor& x, int axis) {
  return scan("cummin", stream, schemas::scan::minimum, x, axis);
}
Picked cummax(const Stream& stream, const Tensor& x, int axis) {
  return scan("cummax", stream, schemas::scan::maximum, x, axis);
}

Tensor take(const Stream& stream, const Tensor& table, int axis, const Tensor& index,
            const Tensor& out) {
  const std::size_t place = place_of("take", {"table", table}, axis);
  Shape shape = indexed_shape("take", table, place, index);
  Tensor result = output("take", stream, out, shape, table.dtype());
  const Tensor wide_index = expanded(index, shape);
  shape[place] = table.shape()[place];
  const Tensor wide_table = expanded(table, shape);
  dispatch(stream,
           {"take",
            "table, index and out of one rank",
            {{"table", table}, {"index", index}, {"out", out}}},
           schemas::take::schema, {&wide_table, &wide_index, &result},
           {static_cast<std::int64_t>(place)});
  return result;
}

void put(const Stream& stream, const Tensor& table, int axis, const Tensor& index,
         const Tensor& values, Combine combine) {
  const std::size_t place = place_of("put", {"table", table}, axis);
  const Shape shape = indexed_shape("put", table, place, index);
  const std::initializer_list<NamedOperand> given{
      {"values", values}, {"index", index}, {"table", table}};
  require("put", given);
  if (Shape common = shape; !broadcast(common, values.shape()) || common != shape) {
    refuse_operands("put", "values must broadcast to " + to_string(shape), given);
  }
  if (table.shape()[place] == 0 && detail::product(shape) != 0) {
    refuse_operands("put", "the axis is empty, so no index can lie in it", given);
  }
  const bool converts = values.dtype() != table.dtype();
  if (converts) require_reals("put", stream, given);
  if (category_of(table.dtype()) < category_of(values.dtype())) {
    refuse_operands("put", "the table cannot hold the values without a cast", given);
  }
  const Tensor wide_values = expanded(cast(stream, values, table.dtype()), shape);
  // The kernel skips one index without a word, so no index may be that one.
  constexpr std::int64_t skipped = INT64_MIN;
  const bool is_wide = index.dtype() == DType::i64;
  const Tensor places =
      expanded(is_wide ? evaluate("put", stream, expr::maximum(index, skipped + 1)) : index, shape);
  dispatch(stream, {"put", "table, index and values of one rank", given}, schemas::put::schema,
           {&wide_values, &places, &table},
           {static_cast<std::int64_t>(place), static_cast<std::int64_t>(combine)},
           {integer(skipped)});
}

Tensor concat(const Stream& stream, const std::vector<Tensor>& parts, int axis, const Tensor& out) {
  if (parts.empty()) refuse("concat: there are no parts");
  const std::size_t place = place_of("concat", {"part 0", parts[0]}, axis);
  Shape shape = parts[0].shape();
  shape[place] = 0;
  DType dtype = parts[0].dtype();
  bool overlaps = false;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::string name = detail::concat("part ", i);
    const std::initializer_list<NamedOperand> given{{"part 0", parts[0]}, {name, parts[i]}};
    require("concat", given);
    if (parts[i].dtype() != dtype) require_reals("concat", stream, given);
    if (!schemas::agree_off_axis(shape, parts[i].shape(), static_cast<std::int64_t>(place)) ||
        __builtin_add_overflow(shape[place], parts[i].shape()[place], &shape[place])) {
      refuse_operands("concat", detail::concat("the shapes must agree on all axes but ", axis),
                      given);
    }
    dtype = promoted(dtype, parts[i].dtype());
    overlaps |= out && spans_meet(state_of(out), state_of(parts[i]));
  }
  require_storable("concat", dtype, out);
  Tensor result = output("concat", stream, out, shape, dtype);
  const Tensor target = overlaps ? empty(stream, shape, result.dtype()) : result;
  if (out && !overlaps && needs_renewal(state_of(out))) fill(stream, out, 0);
  std::int64_t end = 0;
  for (const Tensor& part : parts) {
    const std::int64_t begin = std::exchange(end, end + part.shape()[place]);
    copy(stream, part, target.slice(axis, begin, end));
  }
  if (overlaps) copy(stream, target, result);
  return result;
}

Tensor arange(const Stream& stream, std::int64_t end, DType dtype) {
  return arange(stream, 0, static_cast<double>(end), 1, dtype);
}

Tensor arange(const Stream& stream, double begin, double end, double step, DType dtype) {
  const auto expect = [&](bool holds, std::string_view problem) {
    if (!holds)
      refuse("arange: ", problem, " (given ", std::to_string(begin), " to ", std::to_string(end),
             " in steps of ", std::to_string(step), ", as ", dtype, ")");
  };
  const double steps = (end - begin) / step;
  expect(steps >= 0 && steps < 0x1p62 && std::isfinite(step),
         "the steps must lead from begin to end");
  expect(is_among(hal::dtypes::reals, dtype) && dtype != DType::boolean,
         "the dtype must be a float or an integer other than u64");
  if (is_floating(dtype)) {
    // Counted from the value nearest 0, so that none loses its digits to a large `begin`.
    const double middle = std::round(std::clamp(-begin / step, 0.0, steps));
    const Expr place =
        expr::cast(expr::index(0) - static_cast<std::int64_t>(middle), std::max(dtype, DType::f32));
    return evaluate("arange", stream, place * step + (begin + middle * step),
                    empty(stream, {static_cast<std::int64_t>(std::ceil(steps))}, dtype));
  }
  expect(is_whole(begin) && is_whole(end) && is_whole(step), "these numbers need a float dtype");
  const auto first = static_cast<std::int64_t>(begin), stride = static_cast<std::int64_t>(step);
  const std::int64_t count =
      (static_cast<std::int64_t>(end) - first + stride - (stride > 0 ? 1 : -1)) / stride;
  const bool has_sign = !is_among(hal::dtype_set({TENON_U8, TENON_U16, TENON_U32}), dtype);
  const double limit = std::ldexp(1, dtype_bits(dtype) - (has_sign ? 1 : 0));
  for (const double value : {begin, static_cast<double>(first + (count - 1) * stride)}) {
    expect(count == 0 || (value < limit && value >= (has_sign ? -limit : 0)),
           "the values do not fit the dtype");
  }
  return evaluate("arange", stream, expr::index(0) * stride + first, empty(stream, {count}, dtype));
}

}  // namespace tenon::ops
