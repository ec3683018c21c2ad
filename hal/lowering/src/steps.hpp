// What the lowerings have in common: calls of the general operators, and a few expressions.
#pragma once

#include <algorithm>
#include <limits>

#include "lowering/recipe.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "tenon/hal/operators/indexing.hpp"
#include "tenon/hal/operators/ordering.hpp"

namespace tenon::lowering {

namespace schemas = hal::operators;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double largest_f32 = std::numeric_limits<float>::max();

// The call's operands in schema order. Those that its version lacks are absent.
template <std::size_t count>
std::array<View, count> operands_of(const Recipe& recipe) {
  std::array<View, count> all;
  std::copy_n(recipe.operands.begin(), std::min(count, recipe.operands.size()), all.begin());
  return all;
}

// The same bits as integers, which `map` leaves as they are.
View bits_of(const View& x);

// The call's scalar of that number.
inline Expr real_scalar(std::size_t i, tenon_dtype type = TENON_F32) {
  return scalar(type, passed(i));
}
inline Expr integer_scalar(std::size_t i) { return scalar(TENON_I64, passed(i)); }
// A function of the call's real scalar i, worked out on the host.
Expr derived_scalar(std::size_t i, double (*function)(double), tenon_dtype type = TENON_F32);
// An integer that depends on the shapes. As a literal, it would make a new program for each.
Expr number(std::int64_t value);

inline Expr minimum(const Expr& a, const Expr& b) { return apply(Op::minimum, a, b); }
inline Expr maximum(const Expr& a, const Expr& b) { return apply(Op::maximum, a, b); }
inline Expr exp(const Expr& a) { return apply(Op::exp, a); }
inline Expr log(const Expr& a) { return apply(Op::log, a); }
inline Expr is_finite(const Expr& a) { return apply(Op::abs, a) < infinity; }
inline Expr is_within(const Expr& a, const Expr& end) { return (a >= 0) & (a < end); }
// The index along an axis with that extent, in the narrowest type that holds it.
Expr index_below(int axis, std::int64_t extent);
// u of that element of `random`.
Expr uniform(const Expr& seed, const Expr& counter, const Expr& element);

void copy(Recipe& recipe, const View& x, const View& out);
// `x` itself if it has that dtype, and else a copy.
View converted(Recipe& recipe, const View& x, tenon_dtype dtype);

// Over the axes on which the extents of `x` and `out` differ.
void fold(Recipe& recipe, schemas::fold::Kind kind, const View& x, const View& out,
          const View& place = {}, const View& variance = {});
// The same into a temporary, in the type that `x` is worked on in.
View folded(Recipe& recipe, schemas::fold::Kind kind, const View& x, const Extents& shape);
void running_sum(Recipe& recipe, const View& x, int axis, const View& out);

// In these two, `places` is broadcast.
void take(Recipe& recipe, const View& table, int axis, const View& places, const View& out,
          std::int32_t bad_data = 0);
void put(Recipe& recipe, schemas::put::Kind kind, const View& values, int axis, const View& places,
         const View& table, ScalarRule skipped = fixed({.integer = -1}), std::int32_t bad_data = 0);

// For each of the call's rows, `value` where `good` holds, and else 0 and a note of bad data. The
// call's results must be computed from it, so that they are known to be tainted.
View checked(Recipe& recipe, std::int64_t rows, const Expr& value, const Expr& good,
             std::int32_t bad_data);

// A call of `matmul`, in the lowest version that can express it.
struct Product {
  View a, b, out;
  View bias{};
  bool transpose_a = false, transpose_b = false, accumulate = false;
  std::int64_t rounding = 0;
};
void matmul(Recipe& recipe, const Product& product);

// A part of an axis.
struct Range {
  std::int64_t first, count;
};
inline View slice(const View& x, int axis, Range range) {
  return x.slice(axis, range.first, range.count);
}
// Cuts an axis so that a part's temporaries stay small, given the elements that the largest of them
// has for each index. A part has at least one index, but an empty axis gives one empty part.
std::vector<Range> chunks(std::int64_t extent, std::int64_t elements_each);

}  // namespace tenon::lowering
