#include "steps.hpp"

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/data.hpp"
#include "tenon/hal/operators/matmul.hpp"

namespace tenon::lowering {

View bits_of(const View& x) {
  switch (hal::element_size(x.dtype)) {
    case 1:
      return x.as(TENON_U8);
    case 2:
      return x.as(TENON_I16);
    case 4:
      return x.as(TENON_I32);
    default:
      return x.as(TENON_I64);
  }
}

Expr derived_scalar(std::size_t i, double (*function)(double), tenon_dtype type) {
  return scalar(type, [=](Scalars all) { return tenon_scalar{.real = function(all[i].real)}; });
}

Expr number(std::int64_t value) { return scalar(Expr(value).dtype(), fixed({.integer = value})); }

Expr index_below(int axis, std::int64_t extent) {
  return index(axis, schemas::can_index(TENON_I32, extent) ? TENON_I32 : TENON_I64);
}

Expr uniform(const Expr& seed, const Expr& counter, const Expr& element) {
  return apply(Op::shift_right, apply(Op::philox, seed, counter, element), 8) * 0x1p-24;
}

void copy(Recipe& recipe, const View& x, const View& out) {
  recipe.call(schemas::copy::schema, {x, out});
}

View converted(Recipe& recipe, const View& x, tenon_dtype dtype) {
  if (x.dtype == dtype) return x;
  View result = recipe.temporary(dtype, x.shape);
  copy(recipe, x, result);
  return result;
}

void fold(Recipe& recipe, schemas::fold::Kind kind, const View& x, const View& out,
          const View& place, const View& variance) {
  std::int64_t axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis) != out.extent(axis)) axes |= std::int64_t{1} << axis;
  }
  recipe.call(schemas::fold::schema, {x, out, place, variance}, {kind, axes});
}

View folded(Recipe& recipe, schemas::fold::Kind kind, const View& x, const Extents& shape) {
  View result = recipe.temporary(work_type(x.dtype), shape);
  fold(recipe, kind, x, result);
  return result;
}

void running_sum(Recipe& recipe, const View& x, int axis, const View& out) {
  recipe.call(schemas::scan::schema, {x, out}, {axis, schemas::scan::sum});
}

void take(Recipe& recipe, const View& table, int axis, const View& places, const View& out,
          std::int32_t bad_data) {
  recipe.call(schemas::take::schema, {bits_of(table), places.expand(out.shape), bits_of(out)},
              {axis}, {}, bad_data);
}

void put(Recipe& recipe, schemas::put::Kind kind, const View& values, int axis, const View& places,
         const View& table, ScalarRule skipped, std::int32_t bad_data) {
  const auto typed = [&](const View& x) { return kind == schemas::put::set ? bits_of(x) : x; };
  recipe.call(schemas::put::schema, {typed(values), places.expand(values.shape), typed(table)},
              {axis, kind}, {std::move(skipped)}, bad_data);
}

View checked(Recipe& recipe, std::int64_t rows, const Expr& value, const Expr& good,
             std::int32_t bad_data) {
  const Expr place = select(good, index_below(0, rows), -1);
  const View values = recipe.temporary(value.dtype(), {rows});
  const View places = recipe.temporary(place.dtype(), {rows});
  recipe.assign({{values, value}, {places, place}});
  View result = recipe.temporary(values.dtype, {rows});
  take(recipe, values, 0, places, result, bad_data);
  return result;
}

void matmul(Recipe& recipe, const Product& product) {
  Extents attributes{product.transpose_a, product.transpose_b, product.accumulate};
  const bool later = product.rounding != schemas::exact || product.out.dtype == TENON_F64;
  if (later) attributes.push_back(product.rounding);
  recipe.call(later ? schemas::matmul::v2::schema : schemas::matmul::schema,
              {product.a, product.b, product.bias, product.out}, attributes);
}

std::vector<Range> chunks(std::int64_t extent, std::int64_t elements_each) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 23;
  const std::int64_t step =
      most_elements / std::clamp<std::int64_t>(elements_each, 1, most_elements);
  std::vector<Range> parts;
  for (std::int64_t first = 0; first == 0 || first < extent; first += step) {
    parts.push_back({first, std::min(step, extent - first)});
  }
  return parts;
}

}  // namespace tenon::lowering
