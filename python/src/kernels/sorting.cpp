// Sorting, and searching what is sorted.
#include <ATen/WrapDimUtils.h>

#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

Pair as_results(const Tensor& self, const ops::Picked& picked) {
  const auto shaped = [&](const View& each) {
    return wrap(self.dim() == 0 && each.element_count() == 1 ? each.view({}) : each);
  };
  return {shaped(picked.values), shaped(picked.indices)};
}

int axis_of(const Tensor& self, int64_t dim) {
  return static_cast<int>(at::maybe_wrap_dim(dim, self.dim()));
}

// A binary search of the last axis, for all values at once. `sought` has the same leading axes.
View places_in(const View& sorted, const View& sought, bool right) {
  const int64_t length = sorted.extent(-1);
  View passed = tenon::full(stream(), sought.shape(), 0, DType::i64);
  for (auto step = static_cast<int64_t>(std::bit_floor<std::uint64_t>(length)); step > 0;
       step /= 2) {
    const Expr next = Expr(passed) + step;
    const Expr seen = ops::take(stream(), sorted, -1, computed(expr::minimum(next, length) - 1));
    const Expr stops = right ? seen > sought : seen >= sought;
    passed = computed(expr::select(stops | (next > length), passed, next));
  }
  return passed;
}

Tensor search(Tensor sorted, const Tensor& self, bool narrow, bool right,
              std::optional<std::string_view> side, const Tensor& sorter) {
  TORCH_CHECK(!side || *side == "right" || (*side == "left" && !right),
              "torch.searchsorted(): side must be 'left' or 'right', and agree with right");
  TORCH_CHECK(sorted.dim() > 0,
              "torch.searchsorted(): boundaries tensor should have positive dimension");
  TORCH_CHECK(sorted.dim() == 1 ||
                  (self.dim() == sorted.dim() && self.sizes().slice(0, self.dim() - 1) ==
                                                     sorted.sizes().slice(0, self.dim() - 1)),
              "torch.searchsorted(): boundaries tensor should be 1 dimension or the first N-1 ",
              "dimensions of boundaries tensor and input value tensor must match, but we got ",
              sorted.sizes(), " and ", self.sizes());
  if (sorter.defined()) {
    TORCH_CHECK(sorter.sizes() == sorted.sizes() && sorter.scalar_type() == at::kLong,
                "torch.searchsorted(): sorter must be a long tensor of the boundaries' size");
    sorted = sorted.gather(-1, sorter);
  }
  const View sought = view(sorted.dim() == 1 ? self.reshape({-1}) : self);
  const View places = places_in(view(sorted), sought, right || side == "right");
  return wrap(tenon::cast(stream(), places, narrow ? DType::i32 : DType::i64)).view(self.sizes());
}

Tensor bucketize(const Tensor& self, const Tensor& boundaries, bool narrow, bool right) {
  TORCH_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim(",
              boundaries.dim(), ")");
  return search(boundaries, self, narrow, right, {}, {});
}

// A real number is compared in the boundaries' float type, as PyTorch's promotion has it.
Tensor sought_for(const Scalar& number, const Tensor& boundaries) {
  ScalarType type = number.isFloatingPoint() ? c10::get_default_dtype_as_scalartype() : at::kLong;
  if (boundaries.is_floating_point()) type = boundaries.scalar_type();
  return assign(new_tensor({}, type), value(number));
}

Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> size) {
  TORCH_CHECK(repeats.dim() == 1, "repeat_interleave only accept 1D vector as repeat");
  TORCH_CHECK(repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt,
              "repeats has to be Long or Int tensor");
  if (repeats.numel() == 0) return new_tensor({0}, repeats.scalar_type());
  const Expr each = view(repeats);
  const View ends = ops::cumsum(
      stream(), computed(expr::checked(each, each >= 0, "repeats can not be negative")), 0);
  const Tensor total = wrap(ends)[-1];
  const int64_t count = size ? *size : total.item<int64_t>();
  const Expr place = expr::checked(expr::index(0), Expr(view(total)) == count,
                                   "output_size must be the sum of the repeats");
  const View owners = places_in(ends, computed(place, {count}), /*right=*/true);
  return wrap(tenon::cast(stream(), owners, each.dtype()));
}

KERNELS {
  define("sort.stable", [](const Tensor& self, std::optional<bool>, int64_t dim, bool descending) {
    return as_results(self,
                      ops::sort(stream(), with_axis(view(self)), axis_of(self, dim), descending));
  });
  define("topk", [](const Tensor& self, int64_t k, int64_t dim, bool largest) {
    const View x = with_axis(view(self));
    const int axis = axis_of(self, dim);
    TORCH_CHECK(k >= 0 && k <= x.extent(axis), "selected index k out of range");
    return as_results(self, ops::top_k(stream(), x, k, axis, largest));
  });
  define("searchsorted.Tensor", search);
  define("searchsorted.Scalar",
         [](const Tensor& sorted, const Scalar& number, bool narrow, bool right,
            std::optional<std::string_view> side, const Tensor& sorter) {
           return search(sorted, sought_for(number, sorted), narrow, right, side, sorter);
         });
  define("bucketize.Tensor", bucketize);
  define("bucketize.Scalar",
         [](const Scalar& number, const Tensor& boundaries, bool narrow, bool right) {
           return bucketize(sought_for(number, boundaries), boundaries, narrow, right);
         });
  define("repeat_interleave.Tensor", repeat_interleave);
}

}  // namespace
}  // namespace torch_tenon
