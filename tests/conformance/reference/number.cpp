#include "reference/number.hpp"

#include <algorithm>

#include "tenon/hal/dtype.hpp"

namespace tenon::conform {

bool is_signed(tenon_dtype dtype) {
  return dtype == TENON_I8 || dtype == TENON_I16 || dtype == TENON_I32 || dtype == TENON_I64;
}

std::uint64_t saturated(tenon_dtype dtype, double value) {
  if (std::isnan(value)) return 0;
  const int digits = hal::facts_of(dtype).bits - (is_signed(dtype) ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  if (value >= limit) return ~std::uint64_t{0} >> (64 - digits);
  if (!is_signed(dtype)) return value <= 0 ? 0 : static_cast<std::uint64_t>(value);
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(std::max(value, -limit)));
}

Number real_number(tenon_dtype dtype, double value, double error) {
  Number number{.dtype = dtype, .real = rounded(dtype, value)};
  if (error != 0) {
    // The kernel rounds another value than this one, and so perhaps the other way.
    const double most = rounded(dtype, value + error);
    const double least = rounded(dtype, value - error);
    number.error = std::isfinite(most) && std::isfinite(least)
                       ? std::max({most - number.real, number.real - least, error})
                       : infinity;
  }
  const double smallest =
      dtype == TENON_F64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  if (value != 0 && std::abs(value) < smallest) number.error += smallest;  // it may be flushed
  return number;
}

Number whole_number(tenon_dtype dtype, std::uint64_t value) {
  const int unused = 64 - hal::facts_of(dtype).bits;
  auto integer = static_cast<std::int64_t>(value << unused >> unused);
  if (is_signed(dtype)) integer = static_cast<std::int64_t>(value << unused) >> unused;
  if (dtype == TENON_BOOL) integer = value != 0 ? 1 : 0;
  return {dtype, static_cast<double>(integer), integer};
}

Number element(const Array& array, Index i) {
  return is_float(array.dtype()) ? real_number(array.dtype(), array[i])
                                 : whole_number(array.dtype(), array.bits(i));
}

Number converted(const Number& number, tenon_dtype dtype) {
  if (number.dtype == dtype) return number;
  if (is_float(dtype)) {
    // A 64-bit integer is rounded only once.
    const bool as_double = is_float(number.dtype) || dtype == TENON_F64;
    return real_number(dtype, as_double ? number.real : static_cast<float>(number.integer),
                       number.error);
  }
  std::uint64_t value = number.integer;
  if (is_float(number.dtype)) {
    value = dtype == TENON_BOOL ? (number.real != 0 ? 1 : 0) : saturated(dtype, number.real);
  }
  Number result = whole_number(dtype, value);
  if (number.error != 0) result.error = infinity;
  return result;
}

void expect_number(const Call& call, Expected& expected, std::size_t operand, Index i,
                   const Number& number) {
  const tenon_dtype dtype = call.operands[operand].dtype();
  if (dtype == 0) return;
  Output& out = expected.outputs[operand];
  const Number result =
      is_float(dtype) && is_float(number.dtype) ? number : converted(number, dtype);
  out.put(i, result.real, result.error / tolerance);
  out.open.resize(out.values.size());
  out.open[i] = result.error == infinity;
  if (is_float(dtype)) return;
  out.bits.resize(out.values.size());
  out.bits[i] = result.integer & (~std::uint64_t{0} >> (64 - hal::facts_of(dtype).bits));
}

}  // namespace tenon::conform
