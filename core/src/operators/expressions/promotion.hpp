// PyTorch's rules for the dtype of a result.
#pragma once

#include <algorithm>

#include "tenon/dtype.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::detail {

constexpr bool is_among(hal::DTypeSet set, DType dtype) {
  return hal::contains(set, static_cast<tenon_dtype>(dtype));
}

// Each can hold the values of those before it, if not exactly.
enum class Category : std::uint8_t { boolean, integer, floating };

constexpr Category category_of(DType dtype) {
  if (is_among(hal::dtypes::all_floats, dtype)) return Category::floating;
  return dtype == DType::boolean ? Category::boolean : Category::integer;
}

constexpr bool is_floating(DType dtype) { return category_of(dtype) == Category::floating; }
constexpr DType as_floating(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }
// Of a sum or a product.
constexpr DType accumulated(DType dtype) { return is_floating(dtype) ? dtype : DType::i64; }

// The narrowest dtype that suits both.
inline DType promoted(DType a, DType b) {
  if (category_of(a) != category_of(b)) return category_of(a) > category_of(b) ? a : b;
  if (a == b) return a;
  // The enumeration lists them by width, an unsigned integer before the signed one.
  const DType wider = std::max(a, b);
  if (is_floating(a)) return std::max(wider, DType::f32);
  constexpr hal::DTypeSet no_sign = hal::dtype_set({TENON_U8, TENON_U16, TENON_U32});
  if (is_among(no_sign, std::min(a, b)) && dtype_bits(a) != dtype_bits(b)) return wider;
  if (!is_among(no_sign, a) && !is_among(no_sign, b)) return wider;
  switch (dtype_bits(is_among(no_sign, a) ? a : b)) {
    case 8:
      return DType::i16;
    case 16:
      return DType::i32;
    default:
      return DType::i64;
  }
}

// A result's dtype so far. Within a category, an operand yields to those of a higher standing.
struct Promotion {
  enum class Standing : std::uint8_t { number, no_axes, axes };

  DType dtype = DType::boolean;
  Standing standing = Standing::number;

  Promotion with(const Promotion& other) const {
    if (standing < other.standing) return other.with(*this);
    const bool yields = other.standing < standing && category_of(other.dtype) <= category_of(dtype);
    return {yields ? dtype : promoted(dtype, other.dtype), standing};
  }
};

}  // namespace tenon::detail
