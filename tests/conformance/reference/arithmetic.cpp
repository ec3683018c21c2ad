// References for the elementwise operators and reductions.
#include "tenon/hal/operators/arithmetic.hpp"

#include <algorithm>
#include <numbers>

#include "reference/reference.hpp"

namespace tenon::conform {
namespace {

namespace op = hal::operators;

constexpr double gelu_cubic = 0.044715;
constexpr double gelu_factor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;  // sqrt(2 / pi)

double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }

double combine(std::int64_t kind, double a, double b) {
  switch (kind) {
    case op::binary::add:
      return a + b;
    case op::binary::subtract:
      return a - b;
    case op::binary::multiply:
      return a * b;
    case op::binary::divide:
      return a / b;
    case op::binary::minimum:
      return -larger(-a, -b);
    case op::binary::maximum:
      return larger(a, b);
    case op::binary::equal:
      return a == b ? 1 : 0;
    default:
      return a < b ? 1 : 0;
  }
}

std::uint64_t combine_integers(std::int64_t kind, std::int64_t a, std::int64_t b) {
  const auto wrapping = static_cast<std::uint64_t>(a);
  switch (kind) {
    case op::binary::add:
      return wrapping + b;
    case op::binary::subtract:
      return wrapping - b;
    case op::binary::multiply:
      return wrapping * b;
    case op::binary::minimum:
      return std::min(a, b);
    case op::binary::maximum:
      return std::max(a, b);
    case op::binary::equal:
      return a == b ? 1 : 0;
    default:
      return a < b ? 1 : 0;
  }
}

double gelu_tanh_of(double x) { return std::tanh(gelu_factor * (x + gelu_cubic * x * x * x)); }

}  // namespace

void references::binary(const Call& call, Expected& expected) {
  const Array& a = call.operands[0];
  const Array& b = call.operands[1];
  if (is_float(a.dtype())) {
    for (Index i = 0; i < a.size(); ++i) {
      const double value = combine(call.attributes[0], a[i], b[i]);
      expected.outputs[2].put(i, value, few_roundings * std::abs(value));
    }
    return;
  }
  Array result = call.operands[2];
  for (Index i = 0; i < a.size(); ++i) {
    result.set_bits(i, combine_integers(call.attributes[0], a.integer(i), b.integer(i)));
  }
  expected.outputs[2].bits = result.all_bits();
}

void references::select(const Call& call, Expected& expected) {
  for (Index i = 0; i < call.operands[0].size(); ++i) {
    expected.outputs[3].bits.push_back(call.operands[call.operands[0][i] != 0 ? 1 : 2].bits(i));
  }
}

void references::unary(const Call& call, Expected& expected) {
  Output& out = expected.outputs[1];
  for (Index i = 0; i < call.operands[0].size(); ++i) {
    const double x = call.operands[0][i];
    switch (call.attributes[0]) {
      case op::unary::exp:
        out.put(i, std::exp(x), std::exp(x));
        break;
      case op::unary::log:
        out.put(i, std::log(x), std::abs(std::log(x)) + 0.01);
        break;
      case op::unary::sqrt:
        out.put(i, std::sqrt(x), few_roundings * std::sqrt(x));
        break;
      case op::unary::gelu:
        out.put(i, x * (1 + std::erf(x / std::numbers::sqrt2)) / 2, std::abs(x) / 4);
        break;
      case op::unary::gelu_tanh:
        out.put(i, x * (1 + gelu_tanh_of(x)) / 2, std::abs(x) / 4);
        break;
      case op::unary::silu:
        out.put(i, x / (1 + std::exp(-x)), std::abs(x) / 4);
        break;
      default:
        out.put(
            i, call.scalars[0].real * x + call.scalars[1].real,
            few_roundings * (std::abs(call.scalars[0].real * x) + std::abs(call.scalars[1].real)));
    }
  }
}

void references::gelu_backward(const Call& call, Expected& expected) {
  for (Index i = 0; i < call.operands[0].size(); ++i) {
    const double x = call.operands[0][i];
    const double t = gelu_tanh_of(x);
    const double slope =
        call.attributes[0] != 0
            ? (1 + t + x * (1 - t * t) * gelu_factor * (1 + 3 * gelu_cubic * x * x)) / 2
            : (1 + std::erf(x / std::numbers::sqrt2) + x * gelu_factor * std::exp(-x * x / 2)) / 2;
    expected.outputs[2].put(i, call.operands[1][i] * slope, std::abs(call.operands[1][i]));
  }
}

void references::reduce(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  const Index length = x.extent(1);
  const Index inner = x.extent(2);
  const std::int64_t kind = call.attributes[0];
  Output& out = expected.outputs[1];
  for (Index i = 0; i < call.operands[1].size(); ++i) {
    if (kind == op::reduce::max) out.put(i, -infinity, 0);
    for (Index n = 0; n < length; ++n) {
      const double value = x[(i / inner * length + n) * inner + i % inner];
      if (kind == op::reduce::max) {
        out.put(i, larger(out.values[i], value), 0);
      } else {
        const double term = kind == op::reduce::sum ? value : value * value;
        out.add(i, term, std::abs(term));
      }
    }
  }
}

void references::argmax(const Call& call, Expected& expected) {
  const Array& x = call.operands[0];
  for (Index row = 0; row < x.extent(0); ++row) {
    const Index first = row * x.extent(1);
    Index best = -1;
    for (Index n = 0; n < x.extent(1); ++n) {
      if (!std::isnan(x[first + n]) && (best < 0 || x[first + n] > x[first + best])) best = n;
    }
    expected.outputs[1].put(row, static_cast<double>(best), 0);
  }
}

}  // namespace tenon::conform
