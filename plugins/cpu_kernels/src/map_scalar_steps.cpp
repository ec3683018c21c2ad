// The steps that take an element at a time: division of integers, and the C library's functions.
#include <cmath>
#include <numbers>
#include <type_traits>

#include "map_steps.hpp"

namespace tenon::cpu {
namespace {

template <typename T, auto Function>
void unary(const void* a, const void*, void* results, Index n, const void*, unsigned uniform) {
  const T* const x = static_cast<const T*>(a);
  T* const out = static_cast<T*>(results);
  if (uniform != 0) return void(std::fill_n(out, n, static_cast<T>(Function(*x))));
  for (Index i = 0; i < n; ++i) out[i] = static_cast<T>(Function(x[i]));
}

template <typename T, auto Function>
void binary(const void* a, const void* b, void* results, Index n, const void*, unsigned uniform) {
  const T *const x = static_cast<const T*>(a), *const y = static_cast<const T*>(b);
  T* const out = static_cast<T*>(results);
  if (uniform == 0b11) return void(std::fill_n(out, n, Function(*x, *y)));
  const Index x_stride = ~uniform & 1U, y_stride = ~uniform >> 1 & 1U;
  for (Index i = 0; i < n; ++i) out[i] = Function(x[i * x_stride], y[i * y_stride]);
}

template <typename T>
T truncated_rest(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
}

template <typename T>
bool differs_in_sign(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

template <typename T>
T floored_rest(T a, T b) {
  const T rest = truncated_rest(a, b);
  return differs_in_sign(rest, b) ? rest + b : rest;
}

template <typename T>
T truncated_quotient(T a, T b) {
  if (b == -1) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
  return b == 0 ? 0 : a / b;
}

template <typename T>
T floored_quotient(T a, T b) {
  const T rest = truncated_rest(a, b), borrowed = differs_in_sign(rest, b) ? 1 : 0;
  if constexpr (std::is_integral_v<T>) {
    return truncated_quotient(a, b) - borrowed;
  } else {
    if (b == 0) return a / b;
    const T quotient = (a - rest) / b - borrowed;  // an integer, but for rounding
    if (quotient == 0) return std::copysign(T{0}, a / b);
    const T whole = std::floor(quotient);
    return quotient - whole > T{0.5} ? whole + 1 : whole;
  }
}

template <typename T>
T integer_power(T base, T exponent) {
  if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 == 0 ? 1 : base;
  std::make_unsigned_t<T> result = 1;
  for (auto factor = result * base; exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) result *= factor;
  }
  return static_cast<T>(result);
}

// Winitzki's approximation, which is within 0.2%, and then Halley's method.
double erfinv(double y) {
  const double a = std::fabs(y);
  if (!(a < 1)) return a == 1 ? y * HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  constexpr double slope = 2 * std::numbers::inv_sqrtpi, shape = 0.147;
  const double fall = std::log1p(-a) + std::log1p(a);
  const double middle = 2 * std::numbers::inv_pi / shape + fall / 2;
  double x = a < 0.01 ? a / slope : std::sqrt(std::sqrt(middle * middle - fall / shape) - middle);
  for (int round = 0; round < 4; ++round) {
    const double excess = a < 0.5 ? std::erf(x) - a : 1 - a - std::erfc(x);
    x -= excess / (slope * std::exp(-x * x) + x * excess);
  }
  return std::copysign(x, y);
}

// std::lgamma writes a global.
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

double sigmoid(double x) {
  const double small = std::exp(-std::fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}
double silu(double x) { return x * sigmoid(x); }
double gelu(double x) { return x * (std::erfc(-x / std::numbers::sqrt2) / 2); }
double gelu_tanh(double x) {
  return x *
         sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * x * (1 + 0.044715 * x * x));
}

using Entry = std::pair<Op, StepFunction>;

StepFunction find(std::initializer_list<Entry> entries, Op op) {
  const Entry* const found = std::ranges::find(entries, op, &Entry::first);
  return found != entries.end() ? found->second : nullptr;
}

template <typename T>
StepFunction division_step(Op op) {
  return find({{Op::floor_divide, binary<T, floored_quotient<T>>},
               {Op::remainder, binary<T, floored_rest<T>>},
               {Op::fmod, binary<T, truncated_rest<T>>}},
              op);
}

template <typename T>
StepFunction integer_step(Op op) {
  if (op == Op::divide) return binary<T, truncated_quotient<T>>;
  return op == Op::power ? binary<T, integer_power<T>> : division_step<T>(op);
}

template <typename T>
StepFunction float_step(Op op) {
  const StepFunction step = find({{Op::atan2, binary<T, [](T a, T b) { return std::atan2(a, b); }>},
                                  {Op::hypot, binary<T, [](T a, T b) { return std::hypot(a, b); }>},
                                  {Op::log10, unary<T, [](T a) { return std::log10(a); }>},
                                  {Op::tan, unary<T, [](T a) { return std::tan(a); }>},
                                  {Op::asin, unary<T, [](T a) { return std::asin(a); }>},
                                  {Op::acos, unary<T, [](T a) { return std::acos(a); }>},
                                  {Op::atan, unary<T, [](T a) { return std::atan(a); }>},
                                  {Op::sinh, unary<T, [](T a) { return std::sinh(a); }>},
                                  {Op::cosh, unary<T, [](T a) { return std::cosh(a); }>},
                                  {Op::asinh, unary<T, [](T a) { return std::asinh(a); }>},
                                  {Op::acosh, unary<T, [](T a) { return std::acosh(a); }>},
                                  {Op::atanh, unary<T, [](T a) { return std::atanh(a); }>},
                                  {Op::erfc, unary<T, [](T a) { return std::erfc(a); }>},
                                  {Op::erfinv, unary<T, erfinv>},
                                  {Op::lgamma, unary<T, log_gamma>}},
                                 op);
  return step != nullptr ? step : division_step<T>(op);
}

// In f32 these are vector routines.
StepFunction double_step(Op op) {
  using T = double;
  const StepFunction step = find({{Op::power, binary<T, [](T a, T b) { return std::pow(a, b); }>},
                                  {Op::exp, unary<T, [](T a) { return std::exp(a); }>},
                                  {Op::exp2, unary<T, [](T a) { return std::exp2(a); }>},
                                  {Op::expm1, unary<T, [](T a) { return std::expm1(a); }>},
                                  {Op::log, unary<T, [](T a) { return std::log(a); }>},
                                  {Op::log2, unary<T, [](T a) { return std::log2(a); }>},
                                  {Op::log1p, unary<T, [](T a) { return std::log1p(a); }>},
                                  {Op::sin, unary<T, [](T a) { return std::sin(a); }>},
                                  {Op::cos, unary<T, [](T a) { return std::cos(a); }>},
                                  {Op::tanh, unary<T, [](T a) { return std::tanh(a); }>},
                                  {Op::erf, unary<T, [](T a) { return std::erf(a); }>},
                                  {Op::sigmoid, unary<T, sigmoid>},
                                  {Op::silu, unary<T, silu>},
                                  {Op::gelu, unary<T, gelu>},
                                  {Op::gelu_tanh, unary<T, gelu_tanh>}},
                                 op);
  return step != nullptr ? step : float_step<T>(op);
}

}  // namespace

StepFunction scalar_step(Op op, tenon_dtype type) {
  if (type == TENON_I32) return integer_step<std::int32_t>(op);
  if (type == TENON_I64) return integer_step<std::int64_t>(op);
  if (type == TENON_F32) return float_step<float>(op);
  return type == TENON_F64 ? double_step(op) : nullptr;
}

}  // namespace tenon::cpu
