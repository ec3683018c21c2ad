// The operators that fill a tensor by a rule.
#include <ATen/native/RangeUtils.h>

#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

// PyTorch lets a broadcast view be filled.
Tensor without_repeats(Tensor self) {
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    if (self.stride(axis) == 0 && self.size(axis) > 1) self = self.narrow(axis, 0, 1);
  }
  return self;
}

void fill(const Tensor& given, const Scalar& number) {
  if (given.numel() == 0) return;
  const bool is_dense = given.is_non_overlapping_and_dense();
  const Tensor self = is_dense ? given : without_repeats(given);
  if (is_dense && !number.isComplex() && std::bit_cast<int64_t>(number.toDouble()) == 0) {
    const View bytes = strided(self, DType::u8, {static_cast<int64_t>(self.nbytes())}, {1});
    return tenon::fill(
        stream(), is_real(self.scalar_type()) ? bytes.view_as(dtype_of(self.scalar_type())) : bytes,
        0);
  }
  const Expr each = value(number, self.scalar_type());
  assign(is_dense && self.dim() > 1 ? self.as_strided({self.numel()}, {1}) : self, each);
}

Expr place(DType dtype) { return expr::cast(expr::index(0), dtype); }

void count_from(const Scalar& start, const Scalar& step, int64_t count, const Tensor& out) {
  if (out.numel() != count) out.resize_({count});
  const Tensor flat = out.dim() == 1 ? out : new_tensor({count}, out.scalar_type());
  const auto is_whole = [](const Scalar& x) {
    return x.isIntegral(true) || (std::abs(x.toDouble()) < 0x1p31 && x.toDouble() == x.toInt());
  };
  if (!out.is_floating_point() || (is_whole(start) && is_whole(step))) {
    assign(flat, expr::index(0) * step.toLong() + start.toLong());
  } else {
    // Counted from the value nearest 0, so that none loses its digits to a large start.
    const double first = start.toDouble(), stride = step.toDouble();
    const double middle = std::round(std::clamp(-first / stride, 0.0, static_cast<double>(count)));
    assign(flat, (place(wide_dtype(out)) - middle) * stride + (first + middle * stride));
  }
  if (!flat.is_same(out)) out.copy_(flat.view(out.sizes()));
}

// PyTorch's kernels count from the nearer end.
Expr spaced(const Scalar& start, const Scalar& end, int64_t steps, const Tensor& out) {
  TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
  if (start.isComplex() || end.isComplex() || (out.numel() == steps && out.dim() != 1)) {
    throw NotNative{"it is given complex numbers, or an out of several axes"};
  }
  dtype_of(out.scalar_type());
  out.resize_({steps});
  const bool is_whole = !out.is_floating_point();
  const DType dtype = is_whole ? DType::f64 : wide_dtype(out);
  const auto held = [&](const Scalar& x) {
    return is_whole ? std::trunc(x.toDouble()) : x.toDouble();
  };
  const double first = held(start), last = held(end);
  const double step = steps > 1 ? (last - first) / static_cast<double>(steps - 1) : 0;
  return expr::select(expr::index(0) < std::max<int64_t>(steps / 2, 1), place(dtype) * step + first,
                      last - (static_cast<double>(steps - 1) - place(dtype)) * step);
}

void eye(int64_t rows, int64_t columns, const Tensor& out) {
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  assign(out.resize_({rows, columns}), expr::index(0) == expr::index(1));
}

template <typename Kernel>
void define_out(const Names& names, Kernel kernel) {
  define_body(names, [body = body_of(+kernel)](Arguments given, const Tensor& out, Results& none) {
    c10::SmallVector<c10::IValue, 8> arguments(given.begin(), given.end());
    arguments.emplace_back(out);
    body(arguments, out, none);
  });
}

KERNELS {
  define("fill_.Scalar", fill);
  define("fill_.Tensor", [](const Tensor& self, const Tensor& number) {
    TORCH_CHECK(number.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor ",
                "with ", number.dim(), " dimensions.");
    if (number.is_cpu()) return fill(self, number.item());
    without_repeats(self).copy_(number.is_alias_of(self) ? number.clone() : number);
  });
  define("zero_", [](const Tensor& self) { fill(self, 0); });

  define_out("arange.start_out", [](const Scalar& start, const Scalar& end, const Scalar& step,
                                    const Tensor& out) {
    TORCH_CHECK_NOT_IMPLEMENTED(dtype_of(out.scalar_type()) != DType::boolean,
                                "arange is not implemented for 'Bool'");
    const int64_t count = out.scalar_type() == at::kLong
                              ? at::native::compute_arange_size<int64_t>(start, end, step)
                              : at::native::compute_arange_size<double>(start, end, step);
    count_from(start, step, count, out);
  });
  define_out("range.out",
             [](const Scalar& start, const Scalar& end, const Scalar& step, const Tensor& out) {
               at::native::arange_check_bounds(start, end, step);
               const double steps = (end.toDouble() - start.toDouble()) / step.toDouble();
               count_from(start, step, static_cast<int64_t>(steps) + 1, out);
             });
  define_out("linspace.out",
             [](const Scalar& start, const Scalar& end, int64_t steps, const Tensor& out) {
               assign(out, spaced(start, end, steps, out));
             });
  define_out("logspace.out", [](const Scalar& start, const Scalar& end, int64_t steps, double base,
                                const Tensor& out) {
    assign(out, expr::power(base, spaced(start, end, steps, out)));
  });
  define_out("eye.m_out", eye);
  define_out("eye.out", [](int64_t rows, const Tensor& out) { eye(rows, rows, out); });
}

}  // namespace
}  // namespace torch_tenon
