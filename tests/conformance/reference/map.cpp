// The reference of `map`. Each value goes with a bound on the error that a kernel may have in it.
#include "reference/map.hpp"

#include <algorithm>
#include <bit>
#include <numbers>

#include "reference/number.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::conform {
namespace {

namespace map = hal::operators::map;

std::uint64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  for (int bit = 63; bit >= 0; --bit) result *= result * ((exponent >> bit & 1) != 0 ? base : 1);
  return result;
}

std::uint64_t integer_division(Op op, std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  const std::uint64_t quotient = b == -1 ? 0 - static_cast<std::uint64_t>(a) : a / b;
  const std::int64_t rest = b == -1 ? 0 : a % b;
  const bool crosses = rest != 0 && (rest < 0) != (b < 0);
  if (op == Op::divide) return quotient;
  if (op == Op::floor_divide) return crosses ? quotient - 1 : quotient;
  return op == Op::remainder && crosses ? rest + b : rest;
}

// clang-format off
std::uint64_t integer_result(Op op, tenon_dtype type, std::int64_t a, std::int64_t b) {
  const auto wrapping = static_cast<std::uint64_t>(a);
  const bool shifts = b >= 0 && b < hal::facts_of(type).bits;
  switch (op) {
    case Op::bit_not: return type == TENON_BOOL ? a ^ 1 : ~a;
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::shift_left: return shifts ? wrapping << b : 0;
    case Op::shift_right: return a >> (shifts ? b : 63);
    case Op::negate: return 0 - wrapping;
    case Op::abs: return a < 0 ? 0 - wrapping : wrapping;
    case Op::sign: return std::clamp<std::int64_t>(a, -1, 1);
    case Op::add: return wrapping + b;
    case Op::subtract: return wrapping - b;
    case Op::multiply: return wrapping * b;
    case Op::minimum: return std::min(a, b);
    case Op::maximum: return std::max(a, b);
    case Op::power: return integer_power(a, b);
    default: return integer_division(op, a, b);
  }
}
// clang-format on

double floor_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0, a / b) : std::nearbyint(quotient);
}

double floor_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// By Newton's method from 0, which cannot overshoot.
double inverse_erf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * infinity : not_a_number;
  double x = 0;
  double step = 1;
  while (step > 1e-15 * x) {
    const double missing = size < 0.5 ? size - std::erf(x) : std::erfc(x) - (1 - size);
    step = missing * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
    x += step;
  }
  return std::copysign(x, y);
}

// clang-format off
double real_result(Op op, double a, double b) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  switch (op) {
    case Op::negate: return -a;
    case Op::abs: return std::abs(a);
    case Op::sign: return (a > 0 ? 1 : 0) - (a < 0 ? 1 : 0);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::floor_divide: return floor_quotient(a, b);
    case Op::remainder: return floor_remainder(a, b);
    case Op::fmod: return std::fmod(a, b);
    case Op::minimum: return a < b || std::isnan(a) ? a : b;
    case Op::maximum: return a > b || std::isnan(a) ? a : b;
    case Op::power: return std::pow(a, b);
    case Op::atan2: return std::atan2(a, b);
    case Op::hypot: return std::hypot(a, b);
    case Op::copysign: return std::copysign(a, b);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::trunc: return std::trunc(a);
    case Op::round: return std::nearbyint(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::rsqrt: return 1 / std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::exp2: return std::exp2(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::log1p: return std::log1p(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::tanh: return std::tanh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erf: return std::erf(a);
    case Op::erfc: return std::erfc(a);
    case Op::erfinv: return inverse_erf(a);
    case Op::lgamma: return std::lgamma(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::silu: return a / (1 + std::exp(-a));
    case Op::gelu: return a / 2 * std::erfc(-a / sqrt2);
    default: return a / 2 * (1 + std::tanh(sqrt2 * inv_sqrtpi * (a + 0.044715 * a * a * a)));
  }
}

// The magnitude, as `Output` has it, of the result of a node that is not exact.
double magnitude_of(Op op, double a, double result) {
  const double size = std::abs(result);
  switch (op) {
    case Op::divide: case Op::sqrt: return few_roundings * size;
    case Op::floor_divide: return size < 0x1p20 ? 0 : few_roundings * size;
    case Op::log: case Op::log2: case Op::log10: return size + 0.01;
    case Op::sin: case Op::cos: return size + 0.01 * std::min(std::abs(a), 1.0);
    case Op::lgamma: return size + 0.1;
    case Op::silu: case Op::gelu: case Op::gelu_tanh: return std::abs(a) / 4;
    default: return size;
  }
}

// A bound on what the errors of the sources do to the result.
double carried_error(Op op, const Number& a, const Number& b, double result) {
  switch (op) {
    case Op::negate: case Op::abs: case Op::add: case Op::subtract: case Op::minimum:
    case Op::maximum: case Op::hypot: case Op::sin: case Op::cos: case Op::atan: case Op::tanh:
    case Op::asinh: case Op::erf: case Op::sigmoid: case Op::silu: case Op::gelu:
    case Op::gelu_tanh:
      return 1.2 * (a.error + b.error);  // none is steeper
    case Op::multiply:
      return std::abs(a.real) * b.error + std::abs(b.real) * a.error + a.error * b.error;
    case Op::divide:
      if (2 * b.error >= std::abs(b.real)) return infinity;
      return 2 * (a.error + std::abs(result) * b.error) / std::abs(b.real);
    case Op::sqrt: case Op::rsqrt: case Op::log:
      if (2 * a.error >= a.real) return infinity;
      return 2 * a.error / a.real * (op == Op::log ? 1 : result);
    case Op::exp: return result * std::expm1(a.error);
    default: return infinity;
  }
}
// clang-format on

Number real_node(Op op, tenon_dtype type, const Number& a, const Number& b) {
  constexpr double least_error = std::numeric_limits<double>::min();
  const double result = real_result(op, a.real, b.real);
  double error = 0;
  if (!is_exact(op, type) && std::isfinite(rounded(type, result))) {
    error = tolerance * share_of(type) * magnitude_of(op, a.real, result) + least_error;
  }
  if (a.error + b.error != 0) error += carried_error(op, a, b, result) + least_error;
  Number number = real_number(type, result, error);
  // These are left open: which zero is the smaller, the sign of NaN, and GELU and SiLU at infinity.
  const bool picks = op == Op::minimum || op == Op::maximum;
  if (picks && a.real == b.real && std::signbit(a.real) != std::signbit(b.real)) {
    number.error += least_error;
  }
  if ((op == Op::copysign && std::isnan(b.real)) || (op >= Op::silu && std::isinf(a.real))) {
    number.error = infinity;
  }
  return number;
}

bool comparison(Op op, const Number& a, const Number& b) {
  const bool equal = is_float(a.dtype) ? a.real == b.real : a.integer == b.integer;
  if (op == Op::equal || op == Op::not_equal) return equal == (op == Op::equal);
  return is_below(a, b) || (op == Op::less_equal && equal);
}

// The sources are not converted yet. Those that the opcode lacks are exact zeros.
Number evaluate(const map::Node& node, const std::array<Number, 3>& sources) {
  const tenon_dtype type = node.type;
  const Number a = converted(sources[0], node.op == Op::select ? TENON_BOOL : type);
  const Number b = converted(sources[1], type);
  const Number c = converted(sources[2], type);
  if (node.op == Op::cast) return a;
  Number result;
  if (node.op == Op::select) {
    result = a.integer != 0 ? b : c;
    if (a.error != 0) result.error = infinity;
    return result;
  }
  if (map::compares(node.op)) {
    result = whole_number(TENON_BOOL, comparison(node.op, a, b) ? 1 : 0);
  } else if (is_float(type)) {
    return real_node(node.op, type, a, b);
  } else if (node.op == Op::philox) {
    result = whole_number(type, random_word(a.integer, b.integer, c.integer));
    if (c.integer < 0) result.error = infinity;  // there is no such element
  } else {
    result = whole_number(type, integer_result(node.op, type, a.integer, b.integer));
  }
  if (a.error + b.error + c.error != 0) result.error = infinity;
  return result;
}

// A node that has no sources, at element `i`.
Number leaf(const map::Node& node, const Call& call, Index i) {
  if (node.op == Op::index) {
    const Shape& shape = call.operands[map::max_inputs].shape();
    for (std::size_t axis = node.payload + 1; axis < shape.size(); ++axis) i /= shape[axis];
    return whole_number(node.type, i % shape[node.payload]);
  }
  if (node.op == Op::constant) {
    return is_float(node.type) ? real_number(node.type, std::bit_cast<float>(node.payload))
                               : whole_number(node.type, static_cast<std::int32_t>(node.payload));
  }
  const auto bits = static_cast<std::uint64_t>(call.scalars[node.payload].integer);
  return is_float(node.type)
             ? real_number(node.type, decoded(node.type, bits))
             : whole_number(node.type, node.type == TENON_BOOL ? bits & 0xff : bits);
}

}  // namespace

bool is_exact(Op op, tenon_dtype type) {
  if (!is_float(type)) return true;
  return op < Op::sqrt && op != Op::divide && op != Op::floor_divide && op != Op::power &&
         op != Op::atan2 && op != Op::hypot;
}

bool carries_errors(Op op) {
  const Number one{.dtype = TENON_F64, .real = 1, .error = 1e-9};
  return op == Op::cast || carried_error(op, one, one, 1) != infinity;
}

void references::map(const Call& call, Expected& expected) {
  namespace schema = hal::operators::map;
  const schema::Program program(call.attributes);
  std::array<Number, schema::first_node + schema::max_nodes> values{whole_number(TENON_I64, 0)};
  for (Index i = 0; i < call.operands[schema::max_inputs].size(); ++i) {
    for (std::size_t n = 0; n < schema::max_inputs; ++n) {
      if (call.operands[n].present())
        values[schema::first_input + n] = element(call.operands[n], i);
    }
    for (std::size_t n = 0; n < program.size; ++n) {
      const schema::Node& node = program.nodes[n];
      values[schema::first_node + n] =
          schema::facts_of(node.op).sources == 0
              ? leaf(node, call, i)
              : evaluate(node,
                         {values[node.source(0)], values[node.source(1)], values[node.source(2)]});
    }
    for (std::size_t n = 0; n < schema::max_outputs; ++n) {
      expect_number(call, expected, schema::max_inputs + n, i, values[program.results[n]]);
    }
  }
}

}  // namespace tenon::conform
