// The operators that join, turn and cut tensors.
#include <ATen/MemoryOverlap.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cat_meta.h>

#include "dispatch/registry.hpp"
#include "dispatch/structured.hpp"

namespace torch_tenon {
namespace {

void cat(Arguments given, const Tensor& target, Results& results) {
  const Tensors parts = unpack<Tensors>(given[0]);
  Structured<at::meta::structured_cat> call;
  const int64_t axis = call.meta(parts, given[1].toInt()).dim;
  const Tensor& out = call.results[0];
  if (target.defined()) {
    TORCH_CHECK_TYPE(at::canCast(out.scalar_type(), target.scalar_type()),
                     "torch.cat(): input types can't be cast to the desired output type ",
                     target.dtype());
    for (const Tensor& part : parts) at::assert_no_overlap(target, part);
  }
  const bool is_plain = is_real(out.scalar_type()) && out.sizes().size() <= tenon::Shape::max_rank;
  const View whole = is_plain ? view(out) : View{};
  int64_t end = 0;
  for (const Tensor& part : parts) {
    if (part.numel() == 0) continue;
    require_here(part);
    const int64_t begin = std::exchange(end, end + part.size(axis));
    if (is_plain) {
      tenon::copy(stream(), view(part), whole.slice(static_cast<int>(axis), begin, end));
    } else {
      out.slice(axis, begin, end).copy_(part);
    }
  }
  results.emplace_back(out);
}

// For each place along the axis, the element at `source`, which is a function of `expr::index(0)`.
View reordered(const View& x, int axis, const Expr& source) {
  tenon::Shape shape;
  for (int each = 0; each < x.rank(); ++each) shape.push_back(each == axis ? x.extent(axis) : 1);
  return ops::take(stream(), x, axis, computed(source, {x.extent(axis)}).view(shape));
}

Tensor flip(const Tensor& self, const Ints& dims) {
  const auto flipped = at::dim_list_to_bitset(dims, self.dim());
  if (dims.empty() || self.numel() <= 1) return self.clone();
  View x = bits(self);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (flipped[axis]) x = reordered(x, axis, x.extent(axis) - 1 - expr::index(0));
  }
  return self.is_contiguous() ? wrap(x) : new_like(self, self.scalar_type()).copy_(wrap(x));
}

Tensor roll(const Tensor& self, const Ints& shifts, const Ints& dims) {
  TORCH_CHECK(!shifts.empty(), "`shifts` required");
  if (dims.empty() && shifts.size() == 1) {
    return roll(self.reshape({-1}), shifts, {0}).view(self.sizes());
  }
  TORCH_CHECK(shifts.size() == dims.size(),
              "shifts and dimensions must align. shifts: ", shifts.size(), ", dims:", dims.size());
  if (self.numel() == 0) return self.clone();
  Tensor x = self;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int64_t length = x.size(dims[i]), cut = (length - shifts[i] % length) % length;
    x = at::cat({x.slice(dims[i], cut), x.slice(dims[i], 0, cut)}, dims[i]);
  }
  return x;
}

template <bool upper>
Tensor triangle(const Tensor& self, int64_t diagonal) {
  TORCH_CHECK(self.dim() >= 2, upper ? "triu" : "tril",
              ": input tensor must have at least 2 dimensions");
  const Expr above = expr::index(-1) - expr::index(-2);
  return assign(
      new_tensor(self.sizes(), self.scalar_type()),
      expr::select(upper ? above >= diagonal : above <= diagonal, view(self), Expr(false)));
}

// The gradient of `unfold` adds each window's elements to the places that they came from.
Tensor unfold_backward(const Tensor& grad, const Ints& sizes, int64_t dim, int64_t size,
                       int64_t step) {
  if (sizes.empty()) return grad.sum();
  const int64_t axis = at::maybe_wrap_dim(dim, std::ssize(sizes)), windows = grad.size(axis);
  const View places = computed(expr::index(0) * step + expr::index(1), {windows, size});
  return grad.new_zeros(sizes).index_add_(axis, wrap(places).view({-1}),
                                          grad.movedim(-1, axis + 1).flatten(axis, axis + 1));
}

KERNELS {
  define_body("cat", cat, Out::cast);
  define("flip", flip);
  define("roll", roll);
  define("triu", triangle<true>);
  define("tril", triangle<false>);
  define("unfold_backward", unfold_backward);
}

}  // namespace
}  // namespace torch_tenon
