// Sums, extremes, moments, norms and running results.
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/all_meta.h>
#include <ATen/ops/amax_meta.h>
#include <ATen/ops/aminmax_meta.h>
#include <ATen/ops/argmax_meta.h>
#include <ATen/ops/cumsum_meta.h>
#include <ATen/ops/linalg_vector_norm_meta.h>
#include <ATen/ops/max_meta.h>
#include <ATen/ops/mean_meta.h>
#include <ATen/ops/sum_meta.h>

#include <tenon/call.hpp>

#include "dispatch/registry.hpp"
#include "dispatch/structured.hpp"
#include "kernels/folds.hpp"

namespace torch_tenon {

ops::Axes axes_of(const Tensor& self, IntArrayRef dims, bool keepdim) {
  at::dim_list_to_bitset(dims, self.dim());  // checks them
  const ops::Axes axes =
      dims.empty() || self.dim() == 0 ? ops::Axes::all() : ops::Axes(shape_of(dims));
  return keepdim ? axes.kept() : axes;
}

View summed(const Expr& values, const tenon::Shape& axes) {
  const View all = computed(wide(values));
  return axes.empty() ? all : ops::sum(stream(), all, ops::Axes(axes).kept());
}

void put_combined(const View& table, int axis, const View& index, const View& values,
                  ops::Combine combine) {
  const bool widens =
      combine == ops::Combine::add && (table.dtype() == DType::f16 || table.dtype() == DType::bf16);
  const View sums = widens ? tenon::cast(stream(), table, DType::f32) : table;
  ops::put(stream(), sums, axis, index, values, combine);
  if (widens) tenon::copy(stream(), sums, table);
}

void pick(const View& x, const tenon::Shape& axes, bool largest, const View& values,
          const View& places) {
  int64_t mask = 0;
  for (const int64_t axis : axes) mask |= int64_t{1} << axis;
  tenon::call(stream(), "fold", {x, values, places, {}},
              {{"kind", largest ? 3 : 2}, {"axes", mask}}, {0.0});
}

namespace {

namespace meta = at::meta;
using MaybeType = std::optional<ScalarType>;
using MaybeDim = std::optional<int64_t>;
using Fold = View (*)(const tenon::Stream&, const View&, const ops::Axes&, const View&);

Ints dims_of(MaybeDim dim) { return dim ? Ints{*dim} : Ints{}; }

// The input, converted to the result's type where that can change its values.
View input_for(const Tensor& self, const Tensor& out) {
  const ScalarType type = out.scalar_type();
  const bool is_exact =
      at::canCast(self.scalar_type(), type) && c10::promoteTypes(self.scalar_type(), type) == type;
  return is_exact ? view(self) : computed(as(view(self), dtype_of(type)));
}

Tensor folded(Fold fold, const Tensor& self, IntArrayRef dims, bool keepdim, const Tensor& out) {
  const View x = input_for(self, out);
  const ops::Axes axes = axes_of(self, dims, keepdim);
  if (out.numel() == 0) return out;
  if (out.scalar_type() == at::kBool) return assign(out, fold(stream(), x, axes, {}));
  fold(stream(), x, axes, view(out));
  return out;
}

Tensor new_sum(const Tensor& self, IntArrayRef dims, bool keepdim, MaybeType type) {
  return result_of<meta::structured_sum_dim_IntList>(self, dims, keepdim, type);
}

Tensor sum(const Tensor& self, const Ints& dims, bool keepdim, MaybeType type) {
  return folded(ops::sum, self, dims, keepdim, new_sum(self, dims, keepdim, type));
}

Tensor product(const Tensor& self, const Ints& dims, bool keepdim, MaybeType type) {
  return folded(ops::product, self, dims, keepdim, new_sum(self, dims, keepdim, type));
}

template <bool largest>
Tensor extreme(const Tensor& self, const Ints& dims, bool keepdim) {
  const Fold fold = largest ? Fold{ops::max} : Fold{ops::min};
  return folded(fold, self, dims, keepdim, result_of<meta::structured_amax>(self, dims, keepdim));
}

template <bool largest>
Tensor extreme_of_all(const Tensor& self) {
  return extreme<largest>(self, {}, false);
}

template <bool largest>
Pair extreme_with_place(const Tensor& self, int64_t dim, bool keepdim) {
  const auto [values, places] = results_of<meta::structured_max_dim>(self, dim, keepdim);
  const View x = with_axis(view(self));
  dim = at::maybe_wrap_dim(dim, self.dim());
  tenon::Shape kept = x.shape();
  kept[dim] = 1;
  if (values.numel() != 0)
    pick(x, {dim}, largest, view(values).view(kept), view(places).view(kept));
  return {values, places};
}

template <bool largest>
Tensor place_of_extreme(const Tensor& self, MaybeDim dim, bool keepdim) {
  const Tensor out = result_of<meta::structured_argmax>(self, dim, keepdim);
  const Fold fold = largest ? Fold{ops::argmax} : Fold{ops::argmin};
  if (out.numel() != 0) fold(stream(), view(self), axes_of(self, dims_of(dim), keepdim), view(out));
  return out;
}

template <bool any>
Tensor truth_over(const Tensor& self, const std::optional<std::vector<int64_t>>& dims,
                  bool keepdim) {
  const at::OptionalIntArrayRef listed = dims ? at::OptionalIntArrayRef(*dims) : std::nullopt;
  const Tensor out = result_of<meta::structured_all_dims>(self, listed, keepdim);
  if (self.numel() == 0) return out.fill_(!any);
  const Expr truth = as(view(self), DType::boolean);
  if (dims && dims->empty()) return assign(out, truth);
  const Fold fold = any ? Fold{ops::max} : Fold{ops::min};
  fold(stream(), self.scalar_type() == at::kBool ? view(self) : computed(truth),
       axes_of(self, listed.value_or(IntArrayRef()), keepdim), view(out));
  return out;
}

template <bool any>
void define_truth(const std::string& name) {
  define(name, [](const Tensor& self) { return truth_over<any>(self, {}, false); });
  define(name + ".dim", [](const Tensor& self, int64_t dim, bool keepdim) {
    return truth_over<any>(self, std::vector{dim}, keepdim);
  });
  define(name + ".dims", truth_over<any>);
}

template <bool root>
Pair spread_and_mean(const Tensor& self, const Ints& dims, const std::optional<Scalar>& correction,
                     bool keepdim) {
  const View x = view(self);
  TORCH_CHECK(self.is_floating_point(),
              "std and var only support floating point and complex dtypes");
  const auto [mean, variance] = ops::mean_and_variance(stream(), x, axes_of(self, dims, keepdim),
                                                       correction.value_or(1).toDouble());
  const auto stored = [&](const View& result) {
    return wrap(tenon::cast(stream(), result, x.dtype()));
  };
  return {stored(root ? ops::sqrt(stream(), variance) : variance), stored(mean)};
}

template <bool root>
Tensor spread(const Tensor& self, const Ints& dims, const std::optional<Scalar>& correction,
              bool keepdim) {
  return std::get<0>(spread_and_mean<root>(self, dims, correction, keepdim));
}

Tensor norm(const Tensor& self, const Scalar& order, const Ints& dims, bool keepdim,
            MaybeType type) {
  const Tensor out =
      result_of<meta::structured_linalg_vector_norm>(self, order, dims, keepdim, type);
  const View x = input_for(self, out);
  const ops::Axes axes = axes_of(self, dims, keepdim);
  const double p = order.toDouble();
  if (out.numel() == 0) return out;
  if (p == 2 && x.is_contiguous() && x.element_count() != 0 &&
      (out.numel() == 1 ||
       (dims.size() == 1 && at::maybe_wrap_dim(dims[0], self.dim()) == self.dim() - 1))) {
    const View squares = ops::sum_of_squares(stream(), x.view({out.numel(), -1}), 1);
    return assign(out, expr::sqrt(squares.view(shape_of(out.sizes()))));
  }
  const Expr size = expr::abs(as(x, wide_dtype(out)));
  const auto total = [&](const Expr& terms) { return ops::sum(stream(), computed(terms), axes); };
  if (p == INFINITY) return assign(out, ops::max(stream(), computed(size), axes));
  if (p == -INFINITY) return assign(out, ops::min(stream(), computed(size), axes));
  if (p == 0) return assign(out, total(size != 0));
  if (p == 1) return assign(out, total(size));
  if (p == 2) return assign(out, expr::sqrt(total(size * size)));
  return assign(out, expr::power(total(expr::power(size, p)), 1 / p));
}

template <auto scan>
Tensor running(const Tensor& self, int64_t dim, MaybeType type) {
  const Tensor out = result_of<meta::structured_cumsum>(self, dim, type);
  TORCH_CHECK_NOT_IMPLEMENTED(out.scalar_type() != at::kBool, "a running result cannot be bool");
  scan(stream(), with_axis(input_for(self, out)), static_cast<int>(dim), with_axis(view(out)));
  return out;
}

template <auto scan>
void running_extreme(const Tensor& self, const Tensor& values, const Tensor& places, int64_t dim) {
  const ops::Picked picked = scan(stream(), with_axis(view(self)), static_cast<int>(dim));
  tenon::copy(stream(), picked.values, with_axis(view(values)));
  tenon::copy(stream(), picked.indices, with_axis(view(places)));
}

// In place, a running result has the dtype of `self`.
Body keeping_dtype(const Body& body) {
  return [body](Arguments given, const Tensor& target, Results& results) {
    const bool keeps = target.defined() && given[2].isNone();
    body({given[0], given[1], keeps ? c10::IValue(target.scalar_type()) : given[2]}, target,
         results);
  };
}

KERNELS {
  define("sum.dim_IntList", sum);
  define("nansum", [](const Tensor& self, const Ints& dims, bool keepdim, MaybeType type) {
    const Expr x = view(self);
    return sum(wrap(computed(expr::select(is_nan(x), Expr(false), x))), dims, keepdim, type);
  });
  define("mean.dim", [](const Tensor& self, const Ints& dims, bool keepdim, MaybeType type) {
    return folded(ops::mean, self, dims, keepdim,
                  result_of<meta::structured_mean_dim>(self, dims, keepdim, type));
  });
  define("prod", [](const Tensor& self, MaybeType type) { return product(self, {}, false, type); });
  define("prod.dim_int", [](const Tensor& self, int64_t dim, bool keepdim, MaybeType type) {
    return product(self, {dim}, keepdim, type);
  });
  define("count_nonzero.dim_IntList", [](const Tensor& self, const Ints& dims) {
    return sum(wrap(computed(as(view(self), DType::boolean))), dims, false, {});
  });
  define("equal", [](const Tensor& a, const Tensor& b) {
    require_here(a);
    require_here(b);
    return a.sizes().equals(b.sizes()) && a.eq(b).all().item<bool>();
  });

  define("amax", extreme<true>);
  define("amin", extreme<false>);
  define("max", extreme_of_all<true>);
  define("min", extreme_of_all<false>);
  define("max.dim", extreme_with_place<true>);
  define("min.dim", extreme_with_place<false>);
  define("argmax", place_of_extreme<true>);
  define("argmin", place_of_extreme<false>);
  define("aminmax", [](const Tensor& self, MaybeDim dim, bool keepdim) {
    const auto [low, high] = results_of<meta::structured_aminmax>(self, dim, keepdim);
    return Pair(folded(ops::min, self, dims_of(dim), keepdim, low),
                folded(ops::max, self, dims_of(dim), keepdim, high));
  });
  define_truth<true>("any");
  define_truth<false>("all");

  define("var.correction", spread<false>, Out::cast);
  define("std.correction", spread<true>, Out::cast);
  define("var_mean.correction", spread_and_mean<false>);
  define("std_mean.correction", spread_and_mean<true>);
  define("linalg_vector_norm", norm);
  define_body({"norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"}, [](Arguments given, const Tensor&,
                                                                     Results& results) {
    results.emplace_back(norm(given[0].toTensor(), given[1].toOptional<Scalar>().value_or(2),
                              unpack<Ints>(given[2]), given[3].toBool(),
                              given.size() > 4 ? unpack<MaybeType>(given[4]) : MaybeType()));
  });

  define_body("cumsum", keeping_dtype(body_of(running<ops::cumsum>)));
  define_body("cumprod", keeping_dtype(body_of(running<ops::cumprod>)));
  define("_logcumsumexp", [](const Tensor& self, int64_t dim) {
    require_floats(self);
    return running<ops::logcumsumexp>(self, dim, {});
  });
  define("_cummax_helper", running_extreme<ops::cummax>);
  define("_cummin_helper", running_extreme<ops::cummin>);
}

}  // namespace
}  // namespace torch_tenon
