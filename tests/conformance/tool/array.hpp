// Operands and calls, as the host sees them.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tenon/hal/schema.hpp"

namespace tenon::conform {

using Index = std::int64_t;
using Shape = std::vector<Index>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// In elements.
struct Layout {
  Shape strides;
  Index offset = 0;
  bool understated = false;  // `prepare` is promised as little as it can be
};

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

  std::optional<Layout> layout;  // if it must have this one; elements that it overlays are equal

 private:
  tenon_dtype dtype_ = 0;
  Shape shape_;
  std::vector<std::uint64_t> bits_;
  std::vector<double> values_;
};

Index element_count(const Shape& shape);

// Calls `visit(i, offset)` for each element `i` in row-major order.
template <typename Visit>
void for_each_offset(const Shape& shape, const Shape& strides, Visit visit) {
  Shape index(shape.size());
  for (Index i = 0, offset = 0, count = element_count(shape); i < count; ++i) {
    visit(i, offset);
    for (std::size_t axis = index.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= index[axis] * strides[axis];
      index[axis] = 0;
    }
  }
}

Shape row_major_strides(const Shape& shape);
// A view of the elements of `memory`, which keeps those strides on the device.
Array viewed(const Array& memory, const Shape& shape, const Shape& strides);

inline bool is_float(tenon_dtype dtype) { return dtype >= TENON_F16 && dtype <= TENON_F64; }
std::vector<tenon_dtype> dtypes_in(hal::DTypeSet set);
// The value of an element with those bits.
double decoded(tenon_dtype dtype, std::uint64_t bits);
// The nearest value of a float dtype; for the 16-bit ones, by way of f32.
double rounded(tenon_dtype dtype, double value);
// The largest relative error of rounding to f16 or bf16; 0 for any other dtype.
double storage_error(tenon_dtype dtype);

// An i32 vector.
Array ints(const std::vector<double>& values);

struct Call {
  // Of the version that has that many operands and attributes.
  Call(std::string_view name, std::vector<Array> operand_list,
       std::vector<std::int64_t> attribute_list = {}, const std::vector<double>& scalar_list = {});
  Call(const hal::Schema& of, std::vector<Array> operand_list,
       std::vector<std::int64_t> attribute_list, std::vector<tenon_scalar> scalar_list);

  // Whether that operand is present, and written.
  bool writes(std::size_t i) const {
    return operands[i].present() && schema->operands[i].access != hal::Access::read;
  }

  const hal::Schema* schema;
  std::vector<Array> operands;
  std::vector<std::int64_t> attributes;
  std::vector<tenon_scalar> scalars;
};

struct Outcome {
  std::vector<Array> operands;  // the written ones; the others are absent
  tenon_bad_data bad_data{};
};

// Such as "unary(x f32[3,5], out f16[3,5], kind=2, scale=1, offset=0)".
std::string describe(const Call& call);
// Such as "[1,4]", for element `i` in row-major order.
std::string position(const Shape& shape, Index i);
std::string number_text(double value);

}  // namespace tenon::conform
