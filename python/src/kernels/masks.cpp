// The operators whose results depend on where a mask is set.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

View flat_truth(const Tensor& mask) {
  const View flat = view(mask.reshape({-1}));
  return flat.dtype() == DType::boolean ? flat : computed(as(flat, DType::boolean));
}

// The values where the mask is set, which costs a wait. No kernel's shape depends on their number,
// so nothing compiles for a new one.
Tensor chosen(const View& values, const View& mask) {
  const int64_t length = mask.element_count();
  if (length == 0) return wrap(tenon::empty(stream(), {0}, values.dtype()));
  const View counts = ops::cumsum(stream(), mask, 0);
  const View packed = tenon::empty(stream(), {length + 1}, values.dtype());
  ops::put(stream(), packed, 0, computed(expr::select(mask, Expr(counts) - 1, length)), values);
  const int64_t count = tenon::to_vector<int64_t>(stream(), counts.select(0, length - 1))[0];
  return wrap(tenon::clone(stream(), packed.slice(0, 0, count)));
}

Tensor nonzero(const Tensor& self) {
  const Tensor places = chosen(ops::arange(stream(), self.numel()), flat_truth(self));
  if (self.dim() == 1) return places.unsqueeze(1);
  const Tensor out = new_tensor({places.numel(), self.dim()}, at::kLong);
  int64_t stride = 1;
  for (int64_t axis = self.dim(); axis-- > 0 && out.numel() != 0; stride *= self.size(axis)) {
    assign(out.select(1, axis), expr::floor_divide(view(places), stride) % self.size(axis));
  }
  return out;
}

Tensor masked_select(const Tensor& self, const Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask");
  const Ints shape = at::infer_size_dimvector(self.sizes(), mask.sizes());
  return chosen(bits(self.expand(shape).reshape({-1})), flat_truth(mask.expand(shape)));
}

void masked_scatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  at::assert_no_internal_overlap(self);
  TORCH_CHECK(self.dtype() == source.dtype(), "masked_scatter: expected self and source to have ",
              "same dtypes but got ", self.dtype(), " and ", source.dtype());
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_scatter_ only supports boolean masks, but ",
              "got mask with dtype ", mask.dtype());
  const View is_set = flat_truth(mask.expand(self.sizes()));
  if (self.numel() == 0) return;
  const Expr count = ops::cumsum(stream(), is_set, 0);
  const View places =
      computed(expr::checked(expr::maximum(count - 1, 0), count <= source.numel(),
                             "source must have a value for each place of the mask"));
  const Tensor values = source.numel() == 0 ? self.new_zeros({1}) : source.reshape({-1});
  const View taken = ops::take(stream(), view(values), 0, places);
  const tenon::Shape shape = shape_of(self.sizes());
  assign(self, expr::select(view(mask), taken.view(shape), view(self)));
}

KERNELS {
  define("nonzero", nonzero);
  define("masked_select", masked_select, Out::apart);
  define("masked_scatter_", masked_scatter);
}

}  // namespace
}  // namespace torch_tenon
