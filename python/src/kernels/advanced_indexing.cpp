// Indexing by several tensors, as in `x[rows, :, columns]`.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorUtils.h>

#include "dispatch/registry.hpp"
#include "kernels/folds.hpp"

namespace torch_tenon {
namespace {

bool is_mask(const Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

void check_mask(const Tensor& self, const Tensor& mask, int64_t first) {
  TORCH_CHECK_INDEX(
      first + mask.dim() <= self.dim() && mask.sizes() == self.sizes().slice(first, mask.dim()),
      "The shape of the mask ", mask.sizes(), " at index ", first,
      " does not match the shape of the indexed tensor ", self.sizes());
}

// One index for each leading axis, on the current device. Those of whole axes are undefined.
Tensors integer_indices(const Tensor& self, const Tensors& given) {
  Tensors indices;
  for (const Tensor& index : given) {
    if (!index.defined()) {
      indices.emplace_back();
    } else if (is_mask(index)) {
      check_mask(self, index, std::ssize(indices));
      for (const Tensor& each : index.nonzero().unbind(1))
        indices.push_back(each.to(self.device()));
    } else {
      TORCH_CHECK_INDEX(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
                        "tensors used as indices must be long, int, byte or bool tensors");
      indices.push_back(index.to(self.device()));
    }
  }
  TORCH_CHECK_INDEX(std::ssize(indices) <= self.dim(), "too many indices for tensor of dimension ",
                    self.dim(), " (got ", indices.size(), ")");
  return indices;
}

// The indexed axes are brought together, and the places in them counted in row-major order.
struct Selection {
  Selection(const Tensor& self, const Tensors& given) : table(self) {
    TORCH_CHECK(self.is_privateuseone(),
                "indices should be either on cpu or on the same device as ", "the indexed tensor (",
                self.device(), ")");
    const Tensors indices = integer_indices(self, given);
    Ints order, others, picked;
    for (int64_t axis = 0; axis < self.dim(); ++axis) {
      (axis < std::ssize(indices) && indices[axis].defined() ? order : others).push_back(axis);
    }
    TORCH_CHECK_INDEX(!order.empty(), "at least one index must be provided");
    for (const int64_t axis : order) {
      TORCH_CHECK_INDEX(at::are_expandable(picked, indices[axis].sizes()),
                        "shape mismatch: indexing ",
                        "tensors could not be broadcast together with shapes ", picked, ", ",
                        indices[axis].sizes());
      picked = at::infer_size_dimvector(picked, indices[axis].sizes());
    }
    const int64_t count = c10::multiply_integers(picked);
    std::optional<Expr> place, is_inside;
    for (const int64_t axis : order) {
      const int64_t length = self.size(axis);
      TORCH_CHECK_INDEX(length != 0 || count == 0,
                        "index is out of bounds for dimension with size 0");
      const Expr index = as(view(indices[axis]), DType::i64);
      const Expr from_start = expr::select(index < 0, index + length, index);
      const Expr fits = (from_start >= 0) & (from_start < length);
      place = place ? *place * length + from_start : from_start;
      is_inside = is_inside ? *is_inside & fits : fits;
    }
    // With one index, `take` and `put` check it themselves.
    if (order.size() > 1) {
      place = expr::checked(*place, *is_inside, "each index must lie within its axis");
    }
    places = computed(*place).view({count});

    const auto indexed = std::ssize(order);
    if (order.back() - order.front() + 1 == indexed) {
      first = order.front();
    } else {
      order.append(others);
      table = self.permute(order);
    }
    last = first + indexed;
    shape = with_middle(picked);
  }

  // The table's shape, with `middle` in place of the indexed axes.
  Ints with_middle(IntArrayRef middle) const {
    Ints sizes(table.sizes().slice(0, first));
    sizes.append(middle.begin(), middle.end());
    sizes.append(table.sizes().begin() + last, table.sizes().end());
    return sizes;
  }
  Ints merged() const {
    return with_middle(c10::multiply_integers(table.sizes().slice(first, last - first)));
  }
  Ints rows() const { return with_middle(places.element_count()); }
  bool can_merge() const {
    return at::detail::computeStride(table.sizes(), table.strides(), merged()).has_value();
  }

  // The table with the indexed axes as one, and an index along that axis. Where the strides do not
  // allow it, the table is all of its memory, and the index has each element's offset.
  struct Access {
    View table, index;
    int axis;
    tenon::Shape shape;  // of the values
  };
  Access access() const {
    const tenon::Shape all = shape_of(rows());
    tenon::Shape spread;
    for (int64_t axis = 0; axis < std::ssize(all); ++axis)
      spread.push_back(axis == first ? all[axis] : 1);
    const View index = places.view(spread);
    if (can_merge()) return {bits(table.view(merged())), index, static_cast<int>(first), all};
    Expr offset = 0, rest = index;
    int64_t span = 1;
    for (int64_t axis = table.dim(); axis-- > 0;) {
      span += (table.size(axis) - 1) * table.stride(axis);
      if (axis >= first && axis < last) {
        offset = offset + rest % table.size(axis) * table.stride(axis);
        rest = expr::floor_divide(rest, table.size(axis));
      } else {
        const int64_t own = axis < first ? axis : axis - (last - first) + 1;
        offset = offset + expr::index(static_cast<int>(own)) * table.stride(axis);
      }
    }
    const View offsets = computed(offset, all).view({-1});
    return {bits(table.as_strided({span}, {1})), offsets, 0, offsets.shape()};
  }

  Tensor table;
  int64_t first = 0, last = 0;
  View places;
  Ints shape;  // of the selected elements
};

Tensor index(const Tensor& self, const Tensors& indices) {
  const Selection selection(self, indices);
  const Tensor out = new_tensor(selection.shape, self.scalar_type());
  if (out.numel() == 0) return out;
  const auto [table, places, axis, shape] = selection.access();
  ops::take(stream(), table, axis, places, bits(out).view(shape));
  return out;
}

// `x[mask] = row` needs neither the mask's places nor a wait for their number.
bool put_under_mask(const Tensor& self, const Tensors& indices, const Tensor& values) {
  const auto is_given = [](const Tensor& index) { return index.defined(); };
  const auto mask = std::ranges::find_if(indices, is_given);
  if (std::ranges::count_if(indices, is_given) != 1 || mask->scalar_type() != at::kBool)
    return false;
  const int64_t first = mask - indices.begin(), after = self.dim() - first - mask->dim();
  check_mask(self, *mask, first);
  const Tensor row = values.numel() == 1 ? values.reshape({}) : values;
  if (!at::is_expandable_to(row.sizes(), self.sizes().slice(self.dim() - after))) return false;
  Ints shape(mask->sizes());
  shape.append(after, 1);
  assign(self, expr::select(view(mask->to(self.device()).view(shape)),
                            as(value(row), dtype_of(self.scalar_type())), view(self)));
  return true;
}

void index_put(const Tensor& self, const Tensors& indices, Tensor values, bool accumulate) {
  TORCH_CHECK(values.dtype() == self.dtype(),
              "Index put requires the source and destination dtypes ", "match, got ", self.dtype(),
              " for the destination and ", values.dtype(), " for the source.");
  for (const Tensor& index : indices) {
    if (index.defined()) at::assert_no_overlap(self, index);
  }
  if (accumulate) dtype_of(self.scalar_type());
  if (!accumulate && is_real(self.scalar_type()) && put_under_mask(self, indices, values)) return;
  at::assert_no_overlap(self, values);
  const Selection selection(self, indices);
  while (values.dim() > std::ssize(selection.shape) && values.size(0) == 1) values = values[0];
  TORCH_CHECK(at::is_expandable_to(values.sizes(), selection.shape),
              "shape mismatch: value tensor of shape ", values.sizes(),
              " cannot be broadcast to indexing result of shape ", selection.shape);
  if (c10::multiply_integers(selection.shape) == 0) return;
  if (values.dim() == 0) values = values.to(self.device());
  const auto [table, places, axis, shape] = selection.access();
  put_combined(table, axis, places,
               tenon::reshape(stream(), bits(values.expand(selection.shape)), shape),
               accumulate ? ops::Combine::add : ops::Combine::set);
}

KERNELS {
  define("index.Tensor", index, Out::apart);
  define("_index_put_impl_", index_put);
}

}  // namespace
}  // namespace torch_tenon
