// Reading and writing along one axis by an index: gather, scatter, the index_ family, embeddings.
#include <ATen/MemoryOverlap.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/ops/gather_meta.h>
#include <ATen/ops/index_add_meta.h>
#include <ATen/ops/index_copy_meta.h>
#include <ATen/ops/index_reduce_meta.h>
#include <ATen/ops/scatter_meta.h>
#include <ATen/ops/scatter_reduce_meta.h>

#include "dispatch/registry.hpp"
#include "dispatch/structured.hpp"
#include "kernels/folds.hpp"

namespace torch_tenon {
namespace {

namespace meta = at::meta;
using ops::Combine;

int axis_of(const Tensor& self, int64_t dim) {
  return static_cast<int>(at::maybe_wrap_dim(dim, self.dim()));
}

// The corner of `tensor` that has the index's extents, on all axes but `whole`.
View corner(View tensor, const View& index, int whole = -1) {
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (axis != whole && tensor.extent(axis) != index.extent(axis)) {
      tensor = tensor.slice(axis, 0, index.extent(axis));
    }
  }
  return tensor;
}

// A list of places as an index for `table`, which broadcasts over its other axes.
View along(const Tensor& places, const View& table, int axis) {
  TORCH_CHECK(places.scalar_type() == at::kLong || places.scalar_type() == at::kInt,
              "Expected dtype int32 or int64 for index, but got ", places.dtype());
  tenon::Shape shape;
  for (int each = 0; each < table.rank(); ++each)
    shape.push_back(each == axis ? places.numel() : 1);
  return tenon::reshape(stream(), view(places), shape);
}

Expr from_the_start(const Expr& place, int64_t length) {
  return expr::select(place < 0, place + length, place);
}

Combine combine_named(std::string_view name) {
  if (name == "prod" || name == "multiply") return Combine::multiply;
  if (name == "amin" || name == "min") return Combine::minimum;
  return name == "amax" || name == "max" ? Combine::maximum : Combine::add;
}

void reduce_into(const View& table, int axis, const View& index, const View& values,
                 std::string_view name, bool include_self) {
  const Combine combine = combine_named(name);
  if (!include_self) {
    const View neutral = tenon::full(stream(), {}, combine == Combine::multiply, table.dtype());
    // Any of the values will do as the start of a minimum or a maximum.
    ops::put(stream(), table, axis, index, combine >= Combine::minimum ? values : neutral);
  }
  put_combined(table, axis, index, values, combine);
  if (name != "mean") return;
  const View counts = tenon::full(stream(), table.shape(), include_self, DType::i32);
  ops::put(stream(), counts, axis, index, tenon::full(stream(), {}, 1, DType::i32), Combine::add);
  const Expr count = expr::maximum(counts, 1);
  ops::map(stream(), is_floating(table) ? wide(table) / count : expr::floor_divide(table, count),
           table);
}

Tensor gather(const Tensor& self, int64_t dim, const Tensor& index, bool sparse) {
  const Tensor out = result_of<meta::structured_gather>(self, dim, index, sparse);
  if (out.numel() == 0) return out;
  const View places = with_axis(view(index));
  const int axis = axis_of(self, dim);
  ops::take(stream(), corner(with_axis(bits(self)), places, axis), axis, places,
            with_axis(bits(out)));
  return out;
}

void scatter(const Tensor& self, int64_t dim, const Tensor& index, const View& values,
             std::string_view reduction = {}, bool include_self = true) {
  if (index.numel() == 0) return;
  const View places = with_axis(view(index));
  const int axis = axis_of(self, dim);
  const View table = corner(with_axis(reduction.empty() ? bits(self) : view(self)), places, axis);
  const View given = values.rank() == 0 ? values : corner(values, places);
  if (reduction.empty()) return ops::put(stream(), table, axis, places, given);
  reduce_into(table, axis, places, given, reduction, include_self);
}

View number_for(const Tensor& self, const Scalar& number) {
  const Expr each = value(number, self.scalar_type());
  return view(assign(new_tensor({}, self.scalar_type()), each));
}

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  TORCH_CHECK_INDEX(self.dim() > 0 || index.numel() == 1,
                    "index_select(): Index to scalar can have only 1 value");
  const View table = with_axis(bits(self));
  const int axis = axis_of(self, dim);
  const View taken = ops::take(stream(), table, axis, along(index, table, axis));
  return wrap(self.dim() == 0 ? taken.view({}) : taken);
}

void index_fill(const Tensor& self, int64_t dim, const Tensor& index, const View& number) {
  TORCH_CHECK_INDEX(index.scalar_type() == at::kLong,
                    "index_fill_(): Expected dtype int64 for index.");
  TORCH_CHECK(index.dim() <= 1, "Index has to be a vector/scalar");
  at::assert_no_overlap(self, index);
  const View table = with_axis(view(self));
  const int axis = axis_of(self, dim);
  const View places = computed(from_the_start(along(index, table, axis), table.extent(axis)));
  ops::put(stream(), table, axis, places, number);
}

Tensor embedding(const Tensor& weight, const Tensor& ids) {
  TORCH_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  const View table = bits(weight);
  tenon::Shape shape = shape_of(ids.sizes());
  shape.push_back(weight.size(1));
  return wrap(ops::take(stream(), table, 0, along(ids, table, 0)).view(shape));
}

// Sums of 16-bit floats would stop growing for the commonest tokens.
Tensor embedding_backward(const Tensor& grad, const Tensor& ids, int64_t rows, int64_t padding,
                          bool by_frequency) {
  View values = view(grad.reshape({ids.numel(), grad.size(-1)}));
  const View table = tenon::full(stream(), {rows, grad.size(-1)}, 0, wide_dtype(grad));
  const View places = along(ids, table, 0);
  if (by_frequency) {
    const View counts = tenon::full(stream(), {rows, 1}, 0, DType::i32);
    ops::put(stream(), counts, 0, places, tenon::full(stream(), {}, 1, DType::i32), Combine::add);
    values = computed(wide(values) / ops::take(stream(), counts, 0, places));
  }
  ops::put(stream(), table, 0, places, values, Combine::add);
  if (padding >= 0 && padding < rows) tenon::fill(stream(), table.select(0, padding), 0);
  return wrap(tenon::cast(stream(), table, dtype_of(grad.scalar_type())));
}

View flat_places(const Tensor& self, const Tensor& index) {
  TORCH_CHECK(index.scalar_type() == at::kLong, "Expected a long tensor for index, but got ",
              index.dtype());
  TORCH_CHECK_INDEX(self.numel() != 0 || index.numel() == 0,
                    "the tensor is empty, and the index is not");
  return computed(from_the_start(view(index), self.numel())).view({index.numel()});
}

void put(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  TORCH_CHECK(self.dtype() == source.dtype(),
              "put_(): self and source expected to have the same dtype");
  TORCH_CHECK_INDEX(source.numel() == index.numel(),
                    "put_(): Expected source and index to have the same number of elements");
  at::assert_no_internal_overlap(self);
  at::assert_no_overlap(self, index);
  at::assert_no_overlap(self, source);
  const Tensor dense = self.contiguous();
  put_combined(view(dense.view({-1})), 0, flat_places(self, index), view(source.reshape({-1})),
               accumulate ? Combine::add : Combine::set);
  if (!dense.is_same(self)) self.copy_(dense);
}

using T = const Tensor&;

void define_scatters() {
  define(
      "scatter_.src",
      [](T self, int64_t dim, T index, T source) {
        check_in_place<meta::structured_scatter_src>(self, dim, index, source);
        scatter(self, dim, index, bits(source));
      },
      Out::apart);
  define(
      "scatter_.value",
      [](T self, int64_t dim, T index, const Scalar& number) {
        check_in_place<meta::structured_scatter_value>(self, dim, index, number);
        scatter(self, dim, index, number_for(self, number));
      },
      Out::apart);
  define(
      "scatter_.reduce",
      [](T self, int64_t dim, T index, T source, std::string_view name) {
        check_in_place<meta::structured_scatter_reduce>(self, dim, index, source, name);
        scatter(self, dim, index, view(source), name);
      },
      Out::apart);
  define(
      "scatter_.value_reduce",
      [](T self, int64_t dim, T index, const Scalar& number, std::string_view name) {
        check_in_place<meta::structured_scatter_value_reduce>(self, dim, index, number, name);
        scatter(self, dim, index, number_for(self, number), name);
      },
      Out::apart);
  define(
      "scatter_add_",
      [](T self, int64_t dim, T index, T source) {
        check_in_place<meta::structured_scatter_src>(self, dim, index, source);
        scatter(self, dim, index, view(source), "sum");
      },
      Out::apart);
  define(
      "scatter_reduce_.two",
      [](T self, int64_t dim, T index, T source, std::string_view name, bool include_self) {
        check_in_place<meta::structured_scatter_reduce_two>(self, dim, index, source, name,
                                                            include_self);
        scatter(self, dim, index, view(source), name, include_self);
      },
      Out::apart);
}

void define_index_family() {
  define("index_select", index_select, Out::apart);
  define("index_copy_", [](T self, int64_t dim, T index, T source) {
    check_in_place<meta::structured_index_copy>(self, dim, index, source);
    const View table = with_axis(bits(self));
    const int axis = axis_of(self, dim);
    ops::put(stream(), table, axis, along(index, table, axis), bits(source));
  });
  define("index_add_", [](T self, int64_t dim, T index, T source, const Scalar& alpha) {
    check_in_place<meta::structured_index_add>(self, dim, index, source, alpha);
    const View table = with_axis(view(self));
    const int axis = axis_of(self, dim);
    const View values =
        alpha.equal(1)
            ? view(source)
            : computed(as(Expr(view(source)) * value(alpha, self.scalar_type()), table.dtype()));
    put_combined(table, axis, along(index, table, axis), values, Combine::add);
  });
  define("index_reduce_", [](T self, int64_t dim, T index, T source, std::string_view name,
                             bool include_self) {
    check_in_place<meta::structured_index_reduce>(self, dim, index, source, name, include_self);
    const View table = with_axis(view(self));
    const int axis = axis_of(self, dim);
    reduce_into(table, axis, along(index, table, axis), view(source), name, include_self);
  });
  define("index_fill_.int_Scalar", [](T self, int64_t dim, T index, const Scalar& number) {
    index_fill(self, dim, index, number_for(self, number));
  });
  define("index_fill_.int_Tensor", [](T self, int64_t dim, T index, T number) {
    TORCH_CHECK(number.dim() == 0, "index_fill_ only supports a 0-dimensional value tensor");
    index_fill(self, dim, index, view(number.to(self.options())));
  });
}

KERNELS {
  define("gather", gather, Out::apart);
  define_scatters();
  define_index_family();
  define("embedding", embedding);
  define("embedding_dense_backward", embedding_backward);
  define(
      "take",
      [](T self, T index) {
        const View taken =
            ops::take(stream(), bits(self.reshape({-1})), 0, flat_places(self, index));
        return wrap(taken).view(index.sizes());
      },
      Out::apart);
  define("put_", put);
}

}  // namespace
}  // namespace torch_tenon
