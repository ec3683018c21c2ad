// Elementwise expressions of any size, which `Recipe::assign` turns into programs of `map`.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>

#include "lowering/view.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::lowering {

using hal::operators::map::Op;

// A step's scalar, from the call's.
using Scalars = std::span<const tenon_scalar>;
using ScalarRule = std::function<tenon_scalar(Scalars)>;
ScalarRule fixed(tenon_scalar value);
ScalarRule passed(std::size_t scalar);

struct Term;

// A shared handle. One that is used twice is computed once.
class Expr {
 public:
  Expr() = default;
  Expr(const View& view);  // NOLINT(*-explicit-*)
  // A literal takes its type from what it meets, but a real one makes an integer f32.
  Expr(double value);                             // NOLINT(*-explicit-*)
  Expr(std::int64_t value);                       // NOLINT(*-explicit-*)
  Expr(int value) : Expr(std::int64_t{value}) {}  // NOLINT(*-explicit-*)
  explicit Expr(Term term);

  explicit operator bool() const { return term_ != nullptr; }
  const Term* term() const { return term_.get(); }
  tenon_dtype dtype() const;

 private:
  std::shared_ptr<const Term> term_;
};

struct Term {
  // Deeper ones are refused, since they are walked and dropped by recursion.
  static constexpr int max_depth = 1024;

  Op op = Op::end;  // `end` reads the view
  tenon_dtype type = 0;
  std::array<Expr, 3> sources{};
  std::uint32_t payload = 0;  // of `constant` and `index`
  View view{};
  ScalarRule bits{};  // of `scalar`
  bool literal = false;
  tenon_scalar value{};  // of a literal
  int depth = 0;
};

// The type in which values of that dtype are worked on: bool, i32, i64, f32 or f64.
tenon_dtype work_type(tenon_dtype dtype);

// The narrowest type that `op` takes and that suits its sources, unless `type` is given.
Expr apply(Op op, const Expr& a, const Expr& b = {}, const Expr& c = {}, tenon_dtype type = 0);

// A value that is known at each launch. `rule` gives a real for a float type, and else an integer.
Expr scalar(tenon_dtype type, ScalarRule rule);
// Each element's index along an axis of the result.
Expr index(int axis, tenon_dtype type = TENON_I64);

inline Expr cast(const Expr& a, tenon_dtype dtype) { return apply(Op::cast, a, {}, {}, dtype); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return apply(Op::select, condition, a, b);
}
inline Expr operator-(const Expr& a) { return apply(Op::negate, a); }
inline Expr operator~(const Expr& a) { return apply(Op::bit_not, a); }
inline Expr operator+(const Expr& a, const Expr& b) { return apply(Op::add, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return apply(Op::subtract, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return apply(Op::multiply, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return apply(Op::divide, a, b); }
inline Expr operator&(const Expr& a, const Expr& b) { return apply(Op::bit_and, a, b); }
inline Expr operator|(const Expr& a, const Expr& b) { return apply(Op::bit_or, a, b); }
inline Expr operator<(const Expr& a, const Expr& b) { return apply(Op::less, a, b); }
inline Expr operator<=(const Expr& a, const Expr& b) { return apply(Op::less_equal, a, b); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
inline Expr equal(const Expr& a, const Expr& b) { return apply(Op::equal, a, b); }
inline Expr not_equal(const Expr& a, const Expr& b) { return apply(Op::not_equal, a, b); }

// What each output of a valid program gets, or an empty handle. `bits` gives scalar i's rule.
std::array<Expr, hal::operators::map::max_outputs> results_of(
    const hal::operators::map::Program& program, std::span<const Expr> inputs,
    const std::function<ScalarRule(std::size_t)>& bits = passed);

}  // namespace tenon::lowering
