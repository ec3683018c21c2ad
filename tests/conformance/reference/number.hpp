// One element of a real dtype, as the references of the general operators work on it.
#pragma once

#include "reference/reference.hpp"

namespace tenon::conform {

struct Number {
  tenon_dtype dtype = 0;
  double real = 0;           // of an integer too, as nearly as a double can
  std::int64_t integer = 0;  // unless it is a float
  double error = 0;          // how far off a kernel may be; infinite if it may have any value
};

// These two round, or wrap, to the dtype.
Number real_number(tenon_dtype dtype, double value, double error = 0);
Number whole_number(tenon_dtype dtype, std::uint64_t value);

Number element(const Array& array, Index i);

// As `copy` converts.
Number converted(const Number& number, tenon_dtype dtype);
std::uint64_t saturated(tenon_dtype dtype, double value);
bool is_signed(tenon_dtype dtype);

// Of two numbers of one dtype. NaN is below nothing, and nothing is below it.
inline bool is_below(const Number& a, const Number& b) {
  return is_float(a.dtype) ? a.real < b.real : a.integer < b.integer;
}

// Expects the number, converted, as element `i` of an operand. Does nothing if that is absent.
void expect_number(const Call& call, Expected& expected, std::size_t operand, Index i,
                   const Number& number);

}  // namespace tenon::conform
