// The public functions that make expressions.
#include "operators/expressions/expression.hpp"

namespace tenon {

using detail::apply;
using detail::Op;

Expr operator-(const Expr& a) { return apply(Op::negate, a); }
Expr operator~(const Expr& a) { return apply(Op::bit_not, a); }
Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return apply(Op::divide, a, b); }
Expr operator&(const Expr& a, const Expr& b) { return apply(Op::bit_and, a, b); }
Expr operator|(const Expr& a, const Expr& b) { return apply(Op::bit_or, a, b); }
Expr operator^(const Expr& a, const Expr& b) { return apply(Op::bit_xor, a, b); }
Expr operator==(const Expr& a, const Expr& b) { return apply(Op::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return apply(Op::not_equal, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return apply(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator%(const Expr& a, const Expr& b) {
  return detail::divided("remainder", Op::remainder, a, b);
}

namespace expr {

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::select, condition, a, b);
}
Expr philox(const Expr& seed, const Expr& counter, const Expr& element) {
  return apply(Op::philox, seed, counter, element);
}
Expr floor_divide(const Expr& a, const Expr& b) {
  return detail::divided("floor_divide", Op::floor_divide, a, b);
}
Expr trunc_divide(const Expr& a, const Expr& b) {
  return trunc(detail::divided("trunc_divide", Op::divide, a, b));
}
Expr fmod(const Expr& a, const Expr& b) { return detail::divided("fmod", Op::fmod, a, b); }

Expr minimum(const Expr& a, const Expr& b) { return apply(Op::minimum, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return apply(Op::maximum, a, b); }
Expr power(const Expr& a, const Expr& b) { return apply(Op::power, a, b); }
Expr atan2(const Expr& a, const Expr& b) { return apply(Op::atan2, a, b); }
Expr hypot(const Expr& a, const Expr& b) { return apply(Op::hypot, a, b); }
Expr copysign(const Expr& a, const Expr& b) { return apply(Op::copysign, a, b); }
Expr shift_left(const Expr& a, const Expr& b) { return apply(Op::shift_left, a, b); }
Expr shift_right(const Expr& a, const Expr& b) { return apply(Op::shift_right, a, b); }
Expr abs(const Expr& a) { return apply(Op::abs, a); }
Expr sign(const Expr& a) { return apply(Op::sign, a); }
Expr floor(const Expr& a) { return apply(Op::floor, a); }
Expr ceil(const Expr& a) { return apply(Op::ceil, a); }
Expr trunc(const Expr& a) { return apply(Op::trunc, a); }
Expr round(const Expr& a) { return apply(Op::round, a); }
Expr sqrt(const Expr& a) { return apply(Op::sqrt, a); }
Expr rsqrt(const Expr& a) { return apply(Op::rsqrt, a); }
Expr exp(const Expr& a) { return apply(Op::exp, a); }
Expr exp2(const Expr& a) { return apply(Op::exp2, a); }
Expr expm1(const Expr& a) { return apply(Op::expm1, a); }
Expr log(const Expr& a) { return apply(Op::log, a); }
Expr log2(const Expr& a) { return apply(Op::log2, a); }
Expr log10(const Expr& a) { return apply(Op::log10, a); }
Expr log1p(const Expr& a) { return apply(Op::log1p, a); }
Expr sin(const Expr& a) { return apply(Op::sin, a); }
Expr cos(const Expr& a) { return apply(Op::cos, a); }
Expr tan(const Expr& a) { return apply(Op::tan, a); }
Expr asin(const Expr& a) { return apply(Op::asin, a); }
Expr acos(const Expr& a) { return apply(Op::acos, a); }
Expr atan(const Expr& a) { return apply(Op::atan, a); }
Expr sinh(const Expr& a) { return apply(Op::sinh, a); }
Expr cosh(const Expr& a) { return apply(Op::cosh, a); }
Expr tanh(const Expr& a) { return apply(Op::tanh, a); }
Expr asinh(const Expr& a) { return apply(Op::asinh, a); }
Expr acosh(const Expr& a) { return apply(Op::acosh, a); }
Expr atanh(const Expr& a) { return apply(Op::atanh, a); }
Expr erf(const Expr& a) { return apply(Op::erf, a); }
Expr erfc(const Expr& a) { return apply(Op::erfc, a); }
Expr erfinv(const Expr& a) { return apply(Op::erfinv, a); }
Expr lgamma(const Expr& a) { return apply(Op::lgamma, a); }
Expr sigmoid(const Expr& a) { return apply(Op::sigmoid, a); }
Expr silu(const Expr& a) { return apply(Op::silu, a); }
Expr gelu(const Expr& a) { return apply(Op::gelu, a); }
Expr gelu_tanh(const Expr& a) { return apply(Op::gelu_tanh, a); }

}  // namespace expr
}  // namespace tenon
