// Elementwise expressions, which run as one kernel:
//
//   const Tensor y = ops::map(stream, expr::silu(a) * b + 0.5);
//
// Shapes broadcast as in NumPy, and dtypes promote as in PyTorch. Values of f16 and bf16 are worked
// on as f32, and rounded only when they are stored, cast or compared. Integers wrap.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct ExprState;
}

// A shared handle to a formula, which holds its tensors and queues nothing. One that is used twice
// is computed once. It takes bool, floats from f16 to f64, and all integers but u64, and may be
// nested 1,000 deep.
class TENON_API Expr {
 public:
  Expr() = default;
  Expr(const Tensor& tensor);  // NOLINT(*-explicit-*)
  // Numbers are given to each launch, so other values compile nothing. A graph keeps the values
  // that it was captured with.
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  // A bool is explicit, or `!mask`, which asks whether the handle is empty, would pass for one.
  explicit(std::is_same_v<Number, bool>) Expr(Number number) {  // NOLINT(*-explicit-*)
    if constexpr (std::is_floating_point_v<Number>) {
      hold_real(static_cast<double>(number));
    } else {
      hold_integer(static_cast<std::int64_t>(number), dtype_of<Number>());
    }
  }

  DType dtype() const;
  const Shape& shape() const;

 private:
  friend struct detail::Access;
  void hold_real(double number);
  void hold_integer(std::int64_t number, DType given);

  std::shared_ptr<const detail::ExprState> state_;
};

// `/` gives a float, and `%` has the divisor's sign, as in Python. On bool, the bit operators are
// the logical ones.
TENON_API Expr operator-(const Expr& a);
TENON_API Expr operator~(const Expr& a);
TENON_API Expr operator+(const Expr& a, const Expr& b);
TENON_API Expr operator-(const Expr& a, const Expr& b);
TENON_API Expr operator*(const Expr& a, const Expr& b);
TENON_API Expr operator/(const Expr& a, const Expr& b);
TENON_API Expr operator%(const Expr& a, const Expr& b);
TENON_API Expr operator&(const Expr& a, const Expr& b);
TENON_API Expr operator|(const Expr& a, const Expr& b);
TENON_API Expr operator^(const Expr& a, const Expr& b);
TENON_API Expr operator==(const Expr& a, const Expr& b);
TENON_API Expr operator!=(const Expr& a, const Expr& b);
TENON_API Expr operator<(const Expr& a, const Expr& b);
TENON_API Expr operator<=(const Expr& a, const Expr& b);
TENON_API Expr operator>(const Expr& a, const Expr& b);
TENON_API Expr operator>=(const Expr& a, const Expr& b);

namespace expr {

// Converts as `tenon::cast` does.
TENON_API Expr cast(const Expr& a, DType dtype);
// `condition ? a : b`. Both sides are computed.
TENON_API Expr select(const Expr& condition, const Expr& a, const Expr& b);
// Each element's index along an axis of the output, as i64. It adds nothing to the shape.
TENON_API Expr index(int axis);
// The 32 random bits, as an i64, of that element of the draw with that seed and counter.
TENON_API Expr philox(const Expr& seed, const Expr& counter, const Expr& element);

// `value`, which is bad data wherever `good` is false: taking the result then throws an error that
// quotes `requirement`. That text must live as long as the process, as a literal does.
TENON_API Expr checked(const Expr& value, const Expr& good, std::string_view requirement);

// With these three and `%`, an integer divisor of 0 is bad data: taking the result throws.
TENON_API Expr floor_divide(const Expr& a, const Expr& b);
TENON_API Expr trunc_divide(const Expr& a, const Expr& b);
TENON_API Expr fmod(const Expr& a, const Expr& b);

// The rest are as PyTorch's functions: `minimum` and `maximum` pass NaN on, `round` takes ties to
// even, and those from `sqrt` on give f32 for integers.
TENON_API Expr minimum(const Expr& a, const Expr& b);
TENON_API Expr maximum(const Expr& a, const Expr& b);
TENON_API Expr power(const Expr& a, const Expr& b);
TENON_API Expr atan2(const Expr& a, const Expr& b);
TENON_API Expr hypot(const Expr& a, const Expr& b);
TENON_API Expr copysign(const Expr& a, const Expr& b);
TENON_API Expr shift_left(const Expr& a, const Expr& b);
TENON_API Expr shift_right(const Expr& a, const Expr& b);
TENON_API Expr abs(const Expr& a);
TENON_API Expr sign(const Expr& a);
TENON_API Expr floor(const Expr& a);
TENON_API Expr ceil(const Expr& a);
TENON_API Expr trunc(const Expr& a);
TENON_API Expr round(const Expr& a);
TENON_API Expr sqrt(const Expr& a);
TENON_API Expr rsqrt(const Expr& a);
TENON_API Expr exp(const Expr& a);
TENON_API Expr exp2(const Expr& a);
TENON_API Expr expm1(const Expr& a);
TENON_API Expr log(const Expr& a);
TENON_API Expr log2(const Expr& a);
TENON_API Expr log10(const Expr& a);
TENON_API Expr log1p(const Expr& a);
TENON_API Expr sin(const Expr& a);
TENON_API Expr cos(const Expr& a);
TENON_API Expr tan(const Expr& a);
TENON_API Expr asin(const Expr& a);
TENON_API Expr acos(const Expr& a);
TENON_API Expr atan(const Expr& a);
TENON_API Expr sinh(const Expr& a);
TENON_API Expr cosh(const Expr& a);
TENON_API Expr tanh(const Expr& a);
TENON_API Expr asinh(const Expr& a);
TENON_API Expr acosh(const Expr& a);
TENON_API Expr atanh(const Expr& a);
TENON_API Expr erf(const Expr& a);
TENON_API Expr erfc(const Expr& a);
TENON_API Expr erfinv(const Expr& a);
TENON_API Expr lgamma(const Expr& a);
TENON_API Expr sigmoid(const Expr& a);
TENON_API Expr silu(const Expr& a);
TENON_API Expr gelu(const Expr& a);
TENON_API Expr gelu_tanh(const Expr& a);

}  // namespace expr

namespace ops {

// Computes `value` into a new tensor, or into `out`, to whose shape it broadcasts. `out` may
// overlap the tensors that are read. It may have another dtype, but a float needs `expr::cast` to
// become an integer, and so does any number to become a bool. An expression that is too large for
// one kernel is split.
TENON_API Tensor map(const Stream& stream, const Expr& value, const Tensor& out = {});

struct Assignment {
  Tensor out;
  Expr value;
};
// The same for several outputs of one shape. Everything is read before anything is written.
TENON_API void map(const Stream& stream, const std::vector<Assignment>& assignments);

}  // namespace ops
}  // namespace tenon
