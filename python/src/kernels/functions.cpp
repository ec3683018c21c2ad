// Elementary and special functions.
#include <numbers>

#include "dispatch/pointwise.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using enum Rule;
using std::numbers::pi;
using std::numbers::sqrt2;

// The coefficients go from the highest power down.
Expr polynomial(X x, std::initializer_list<double> coefficients) {
  Expr sum = *coefficients.begin();
  for (const double each : std::span(coefficients).subspan(1)) sum = sum * x + each;
  return sum;
}

// The series below are cut where an f32 has no more digits to gain.
Expr in_f32(X x) {
  if (x.dtype() == DType::f64) throw NotNative{"it is given Double"};
  return wide(x);
}

Expr times_log(X x, X y, X logarithm) { return select((x == 0) & ~is_nan(y), 0, x * logarithm); }

Expr add_in_log_space(X a, X b, double log_of_base) {
  const Expr larger = maximum(a, b);
  return select((a == b) & ~is_finite(a), a,
                larger + log1p(exp(abs(a - b) * -log_of_base)) / log_of_base);
}

// The asymptotic series, after six steps of the recurrence; and the reflection below 0.
Expr digamma(X given) {
  const Expr x = in_f32(given), start = select(x < 0, 1 - x, x);
  Expr steps = 1 / start;
  for (int i = 1; i < 6; ++i) steps = steps + 1 / (start + i);
  const Expr z = start + 6, w = 1 / (z * z);
  const Expr positive =
      log(z) - 0.5 / z - w * polynomial(w, {1.0 / 252, -1.0 / 120, 1.0 / 12}) - steps;
  const Expr fraction = x - round(x);
  return select(x < 0, select(fraction == 0, NAN, positive - pi / tan(pi * fraction)), positive);
}

// e^(x^2) erfc(x), by its asymptotic series where erfc would underflow.
Expr erfcx(X given) {
  const Expr x = in_f32(given), w = 0.5 / (x * x);
  return select(x < 8, exp(x * x) * erfc(x),
                polynomial(w, {105, -15, 3, -1, 1}) * std::numbers::inv_sqrtpi / x);
}

Expr log_ndtr(X given) {
  const Expr x = in_f32(given), t = x / sqrt2;
  return select(x < -1, log(erfcx(-t) / 2) - t * t, log1p(erfc(t) / -2));
}

// e^-|x| I_n(x) for n of 0 or 1: the power series, and the asymptotic one for large x.
template <int n>
Expr scaled_bessel_i(X given) {
  const Expr x = in_f32(given), size = abs(x), quarter = x * x / 4;
  Expr near = 1.0, far = 1.0;
  for (int k = 20; k > 0; --k) near = near * quarter / (k * (k + n)) + 1;
  for (int k = 8; k > 0; --k) {
    far = far * (((2.0 * k - 1) * (2 * k - 1) - 4 * n * n) / (8 * k)) / size + 1;
  }
  if (n == 1) near = near * size / 2;
  const Expr magnitude = select(size < 10, near * exp(-size), far * rsqrt(size * (2 * pi)));
  return n == 1 ? copysign(magnitude, x) : magnitude;
}

template <int n>
Expr bessel_i(X x) {
  return scaled_bessel_i<n>(x) * exp(abs(x));
}

Expr logit(X x, std::optional<double> margin) {
  const Expr p = margin && *margin >= 0 ? select(wide(x) < *margin, *margin,
                                                 select(wide(x) > 1 - *margin, 1 - *margin, x))
                                        : x;
  return log(p / (1 - p));
}

Expr logit_backward(X grad, X x, std::optional<double> margin) {
  const bool clamps = margin && *margin >= 0;
  const double low = clamps ? *margin : 0;
  return select((x < low) | (x > 1 - low), clamps ? 0 : NAN, grad / (x * (1 - x)));
}

KERNELS {
  const std::pair<const char*, Expr (*)(X)> plain[]{
      {"sqrt", sqrt},     {"rsqrt", rsqrt},    {"exp", exp},     {"exp2", exp2},
      {"expm1", expm1},   {"log", log},        {"log2", log2},   {"log10", log10},
      {"log1p", log1p},   {"sin", sin},        {"cos", cos},     {"tan", tan},
      {"asin", asin},     {"acos", acos},      {"atan", atan},   {"sinh", sinh},
      {"cosh", cosh},     {"tanh", tanh},      {"asinh", asinh}, {"acosh", acosh},
      {"atanh", atanh},   {"erf", erf},        {"erfc", erfc},   {"erfinv", erfinv},
      {"lgamma", lgamma}, {"sigmoid", sigmoid}};
  for (const auto& [name, function] : plain) pointwise(name, to_float, function);
  pointwise("atan2", to_float, expr::atan2);
  pointwise("hypot", floats, expr::hypot);
  pointwise("sinc", to_float, [](X x) { return select(x == 0, 1, sin(x * pi) / (x * pi)); });
  pointwise("logit", to_float, logit);
  pointwise("logit_backward", floats, logit_backward);
  pointwise("logaddexp", floats, [](X a, X b) { return add_in_log_space(a, b, 1); });
  pointwise("logaddexp2", floats,
            [](X a, X b) { return add_in_log_space(a, b, std::numbers::ln2); });
  pointwise("xlogy.Tensor", to_float, [](X x, X y) { return times_log(x, y, log(y)); });
  pointwise("special_xlog1py", to_float, [](X x, X y) { return times_log(x, y, log1p(y)); });
  pointwise("special_entr", to_float,
            [](X x) { return select(x < 0, -INFINITY, select(x == 0, 0, -x * log(x))); });
  pointwise("digamma", to_float, digamma);
  pointwise("special_erfcx", to_float, erfcx);
  pointwise("special_log_ndtr", to_float, log_ndtr);
  pointwise({"i0", "special_modified_bessel_i0"}, to_float, bessel_i<0>);
  pointwise({"special_i1", "special_modified_bessel_i1"}, to_float, bessel_i<1>);
  pointwise("special_i0e", to_float, scaled_bessel_i<0>);
  pointwise("special_i1e", to_float, scaled_bessel_i<1>);
  pointwise("special_spherical_bessel_j0", to_float,
            [](X x) { return select(x == 0, 1, select(abs(x) == INFINITY, 0, sin(x) / x)); });
}

}  // namespace
}  // namespace torch_tenon
