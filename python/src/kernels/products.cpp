// Products of matrices and vectors.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/addmv_meta.h>
#include <ATen/ops/bmm_meta.h>
#include <ATen/ops/mm_meta.h>

#include "dispatch/registry.hpp"
#include "dispatch/structured.hpp"
#include "kernels/precision.hpp"

namespace torch_tenon {
namespace {

namespace meta = at::meta;
using T = const Tensor&;
using S = const Scalar&;

// `out = beta * addend + alpha * a b`. With a `beta` of 0, the addend is not read.
Tensor multiply(T out, T a, T b, T addend = {}, S beta = 0, S alpha = 1) {
  TORCH_CHECK(a.dtype() == b.dtype() && (!addend.defined() || addend.dtype() == a.dtype()),
              "the operands of a product must have the same dtype, but got ", a.dtype(), " and ",
              a.dtype() == b.dtype() ? addend.dtype() : b.dtype());
  TORCH_CHECK_NOT_IMPLEMENTED(a.scalar_type() != at::kBool,
                              "products are not implemented for 'Bool'");
  TORCH_CHECK(!addend.defined() || at::is_expandable_to(addend.sizes(), out.sizes()),
              "the addend's shape ", addend.sizes(), " does not broadcast to ", out.sizes());
  const View left = view(a), right = view(b);
  const bool adds = addend.defined() && beta.toComplexDouble() != 0.0;
  const bool is_bias =
      adds && beta.toComplexDouble() == 1.0 && addend.dim() == 1 && addend.size(0) == out.size(-1);
  if (alpha.toComplexDouble() == 1.0 && (!adds || is_bias)) {
    ops::matmul(stream(), left, right, adds ? view(addend) : View{}, view(out), allowed_rounding());
    return out;
  }
  const View product = tenon::empty(stream(), shape_of(out.sizes()),
                                    out.is_floating_point() ? wide_dtype(out) : left.dtype());
  ops::matmul(stream(), left, right, {}, product, allowed_rounding());
  const ScalarType type = scalar_type_of(product.dtype());
  const Expr scaled = Expr(product) * value(alpha, type);
  return assign(out, adds ? scaled + Expr(view(addend)) * value(beta, type) : scaled);
}

Tensor dot(T a, T b) {
  TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ",
              b.dim(), "D tensors");
  TORCH_CHECK(a.numel() == b.numel(), "inconsistent tensor size, expected tensor [", a.numel(),
              "] and src [", b.numel(), "] to have the same number of elements");
  const Tensor out = new_tensor({}, a.scalar_type());
  multiply(out.view({1, 1}), a.unsqueeze(0), b.unsqueeze(1));
  return out;
}

KERNELS {
  define("mm", [](T a, T b) { return multiply(result_of<meta::structured_mm>(a, b), a, b); });
  define("bmm", [](T a, T b) { return multiply(result_of<meta::structured_bmm>(a, b), a, b); });
  define("addmm", [](T self, T a, T b, S beta, S alpha) {
    return multiply(result_of<meta::structured_mm>(a, b), a, b, self, beta, alpha);
  });
  define("baddbmm", [](T self, T a, T b, S beta, S alpha) {
    return multiply(result_of<meta::structured_bmm>(a, b), a, b, self, beta, alpha);
  });
  define("addmv", [](T self, T matrix, T vector, S beta, S alpha) {
    const Tensor out = result_of<meta::structured_addmv>(self, matrix, vector, beta, alpha);
    multiply(out.unsqueeze(0), vector.unsqueeze(0), matrix.t(), self, beta, alpha);
    return out;
  });
  define({"dot", "vdot"}, dot);
}

}  // namespace
}  // namespace torch_tenon
