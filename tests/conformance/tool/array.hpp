// Operands and calls, as the host sees them.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "tenon/hal/schema.hpp"

namespace tenon::conform {

using Index = std::int64_t;
using Shape = std::vector<Index>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// Elements in row-major order. One that is default-constructed is an absent operand.
class Array {
 public:
  Array() = default;
  // Holds `values`, repeated as often as it takes; zeros if there are none.
  Array(tenon_dtype dtype, Shape shape, const std::vector<double>& values = {});

  bool present() const { return dtype_ != 0; }
  tenon_dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Index extent(std::size_t axis) const { return shape_[axis]; }
  Index size() const { return static_cast<Index>(bits_.size()); }

  double operator[](Index i) const { return values_[i]; }
  std::uint64_t bits(Index i) const { return bits_[i]; }
  // The element, which a double may be too narrow for.
  std::int64_t integer(Index i) const;
  const std::vector<double>& values() const { return values_; }
  const std::vector<std::uint64_t>& all_bits() const { return bits_; }

  // Rounds to the dtype.
  void set(Index i, double value);
  void set_range(Index first, Index count, double value);
  // Takes the low bytes.
  void set_bits(Index i, std::uint64_t bits);
  // Moves an element by less than its dtype can hold, for finite differences of a reference.
  void nudge(Index i, double step) { values_[i] += step; }

 private:
  tenon_dtype dtype_ = 0;
  Shape shape_;
  std::vector<std::uint64_t> bits_;
  std::vector<double> values_;
};

Index element_count(const Shape& shape);
bool is_float(tenon_dtype dtype);
// The nearest value of a float dtype; for the 16-bit ones, by way of f32.
double rounded(tenon_dtype dtype, double value);
// The largest relative error of rounding to f16 or bf16; 0 for any other dtype.
double storage_error(tenon_dtype dtype);

// An i32 vector.
Array ints(const std::vector<double>& values);

struct Call {
  Call(std::string_view name, std::vector<Array> operand_list,
       std::vector<std::int64_t> attribute_list = {}, const std::vector<double>& scalar_list = {});

  const hal::Schema* schema;
  std::vector<Array> operands;
  std::vector<std::int64_t> attributes;
  std::vector<tenon_scalar> scalars;
};

// Such as "unary(x f32[3,5], out f16[3,5], kind=2, scale=1, offset=0)".
std::string describe(const Call& call);
// Such as "[1,4]", for element `i` in row-major order.
std::string position(const Shape& shape, Index i);
std::string number_text(double value);

}  // namespace tenon::conform
