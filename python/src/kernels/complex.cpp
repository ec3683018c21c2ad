#include "kernels/complex.hpp"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/result_type.h>

namespace torch_tenon {
namespace {

// Part 0 is the real one.
View part_of(const Tensor& complex, int64_t part) {
  Ints strides(complex.strides());
  for (int64_t& stride : strides) stride *= 2;
  return strided(complex, dtype_of(c10::toRealValueType(complex.scalar_type())), complex.sizes(),
                 strides, part);
}

std::pair<Expr, std::optional<Expr>> parts_of(const Tensor& x, DType dtype) {
  if (!x.is_complex()) return {as(value(x), dtype), std::nullopt};
  if (x.is_conj() || x.is_neg()) throw NotNative{"it is given a conjugated view"};
  if (!x.is_cpu() || x.dim() > 0) return {as(part_of(x, 0), dtype), as(part_of(x, 1), dtype)};
  const c10::complex<double> number = x.item().toComplexDouble();
  return {as(number.real(), dtype), Expr(number.imag())};
}

}  // namespace

Tensor multiply_complex(const Tensor& a, const Tensor& b) {
  const ScalarType type = at::result_type(a, b);
  if (type != at::kComplexFloat) throw NotNative{c10::str("it is given ", type)};
  const auto [a_real, a_imaginary] = parts_of(a.is_complex() ? a : b, DType::f32);
  const auto [b_real, b_imaginary] = parts_of(a.is_complex() ? b : a, DType::f32);
  Expr real = a_real * b_real, imaginary = *a_imaginary * b_real;
  if (b_imaginary) {
    real = real - *a_imaginary * *b_imaginary;
    imaginary = imaginary + a_real * *b_imaginary;
  }
  const Tensor out = new_tensor(at::infer_size_dimvector(a.sizes(), b.sizes()), type);
  ops::map(stream(), {{part_of(out, 0), real}, {part_of(out, 1), imaginary}});
  return out;
}

void negate_parts(const Tensor& complex, bool real, bool imaginary) {
  for (const int part : {0, 1}) {
    if (part == 0 ? !real : !imaginary) continue;
    const View values = part_of(complex, part);
    ops::map(stream(), -Expr(values), values);
  }
}

}  // namespace torch_tenon
