// Elementwise arithmetic, comparisons and logic.
#include "dispatch/pointwise.hpp"
#include "kernels/complex.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using enum Rule;
using S = const Scalar&;

Expr scaled(X x, const Scalar& alpha) {
  if (alpha.isComplex()) throw NotNative{"it is given a complex number"};
  TORCH_CHECK(!alpha.isBoolean() || x.dtype() == DType::boolean,
              "Boolean alpha only supported for Boolean results.");
  TORCH_CHECK(is_floating(x) || alpha.isIntegral(true),
              "For integral input tensors, argument alpha must not be a floating point number.");
  return alpha.toDouble() == 1 ? x : x * value(alpha);
}

Expr divided(X a, X b, const std::optional<std::string_view>& mode) {
  if (!mode) return a / b;
  TORCH_CHECK(*mode == "trunc" || *mode == "floor",
              "div expected rounding_mode to be one of None, 'trunc', or 'floor' but found '",
              *mode, "'");
  return *mode == "trunc" ? trunc_divide(a, b) : floor_divide(a, b);
}

Expr raised(X base, const Scalar& exponent) {
  if (!exponent.isComplex()) {
    const double number = exponent.toDouble();
    TORCH_CHECK(is_floating(base) || number >= 0,
                "Integers to negative integer powers are not allowed.");
    if (number == 1) return base;
    if (number == 2) return base * base;
    if (number == 3) return base * base * base;
    if (number == 0.5) return sqrt(base);
    if (number == -0.5) return rsqrt(base);
    if (number == -1) return 1 / base;
  }
  return power(base, value(exponent));
}

Expr clamp(X x, MaybeX low, MaybeX high) {
  TORCH_CHECK(low || high, "torch.clamp: At least one of 'min' or 'max' must not be None");
  const Expr raised = low ? maximum(x, *low) : x;
  return high ? minimum(raised, *high) : raised;
}

Expr lerp(X start, X end, X weight) {
  const Expr distance = end - start;
  return select(abs(weight) < 0.5, start + weight * distance, end - distance * (1 - weight));
}

Expr truth(X x) { return as(x, DType::boolean); }

Expr rounded(X x, int64_t decimals) {
  const double factor = std::pow(10.0, std::abs(decimals));
  return decimals < 0 ? round(x / factor) * factor : round(x * factor) / factor;
}

double largest(DType dtype) {
  switch (dtype) {
    case DType::f16:
      return std::numeric_limits<at::Half>::max();
    case DType::bf16:
      return std::numeric_limits<at::BFloat16>::max();
    case DType::f32:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

Expr nan_to_num(X x, std::optional<double> nan, std::optional<double> high,
                std::optional<double> low) {
  if (!is_floating(x)) return x;
  const double most = largest(x.dtype());
  return select(
      is_nan(x), nan.value_or(0),
      select(x == INFINITY, high.value_or(most), select(x == -INFINITY, low.value_or(-most), x)));
}

Expr filled(X x, const Mask& mask, const Scalar& number) {
  return select(mask.is_set, value(number, scalar_type_of(x.dtype())), x);
}

bool are_alike_floats(Arguments given) {
  const Tensor &a = given[0].toTensor(), &b = given[1].toTensor();
  const ScalarType type = a.scalar_type();
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         b.scalar_type() == type && a.device() == b.device() && a.sizes().equals(b.sizes()) &&
         a.is_contiguous() && b.is_contiguous() &&
         (given.size() == 2 || (given[2].isInt() && given[2].toInt() == 1));
}

// Tenon has an operator for floats that are laid out alike, which needs no expression.
template <View (*binary)(const tenon::Stream&, const View&, const View&), typename Function>
Body binary_body(const char* name, Rule rule, Function formula) {
  return [general = formula_body(name, rule, +formula)](Arguments given, const Tensor& target,
                                                        Results& results) {
    if (target.defined() || !are_alike_floats(given)) return general(given, target, results);
    results.emplace_back(
        wrap(binary(stream(), view(given[0].toTensor()), view(given[1].toTensor()))));
  };
}

void multiply(Arguments given, const Tensor& target, Results& results) {
  static const Body real = binary_body<ops::multiply>("mul", any, [](X a, X b) { return a * b; });
  const Tensor &a = given[0].toTensor(), &b = given[1].toTensor();
  if (target.defined() || (!a.is_complex() && !b.is_complex())) return real(given, target, results);
  results.emplace_back(multiply_complex(a, b));
}

void define_arithmetic() {
  define_body("add.Tensor", binary_body<ops::add>("add", any, [](X a, X b, S alpha) {
                return a + scaled(b, alpha);
              }));
  define_body("sub.Tensor", binary_body<ops::subtract>("sub", any, [](X a, X b, S alpha) {
                return a - scaled(b, alpha);
              }));
  define_body("div.Tensor",
              binary_body<ops::divide>("div", to_float, [](X a, X b) { return a / b; }));
  define_body("mul.Tensor", multiply);
  pointwise("rsub.Tensor", any, [](X a, X b, S alpha) { return b - scaled(a, alpha); });
  pointwise("floor_divide", numbers, floor_divide);
  pointwise({"remainder.Tensor", "remainder.Scalar_Tensor"}, numbers,
            [](X a, X b) { return a % b; });
  pointwise("fmod.Tensor", numbers, expr::fmod);
  pointwise({"pow.Tensor_Tensor", "pow.Scalar"}, any, power);
  // The exponent is both an operand, for the promotion, and a setting.
  define_body("pow.Tensor_Scalar", formula_body("pow", any, {Role::operand, Role::operand},
                                                [](const Operands& x, Arguments given) {
                                                  return raised(*x[0], given[1].toScalar());
                                                }));
  define_body("div.Tensor_mode", [exact = formula_body("div", to_float, divided),
                                  whole = formula_body("div", numbers, divided)](
                                     Arguments given, const Tensor& target, Results& results) {
    (given[2].isNone() ? exact : whole)(given, target, results);
  });
  pointwise("addcmul", numbers,
            [](X a, X b, X c, const Scalar& k) { return a + scaled(b, k) * c; });
  pointwise("addcdiv", floats, [](X a, X b, X c, const Scalar& k) { return a + scaled(b, k) / c; });
  pointwise("lerp.Tensor", floats, lerp);
  pointwise("lerp.Scalar", floats, [](X start, X end, const Scalar& given) {
    const Expr weight = value(given), distance = end - start;
    return std::abs(given.toDouble()) < 0.5 ? start + weight * distance
                                            : end - distance * (1 - given.toDouble());
  });

  pointwise("neg", any, [](X x) { return -x; });
  pointwise("abs", numbers, expr::abs);
  pointwise({"sign", "sgn"}, any, sign);
  pointwise("reciprocal", to_float, [](X x) { return 1 / x; });
  pointwise("floor", numbers, expr::floor);
  pointwise("ceil", numbers, expr::ceil);
  pointwise("trunc", numbers, expr::trunc);
  pointwise("round", numbers, expr::round);
  pointwise("round.decimals", floats, rounded);
  pointwise("frac", floats, [](X x) { return x - trunc(x); });
  pointwise("copysign.Tensor", to_float, expr::copysign);
  pointwise("angle", to_float,
            [](X x) { return select(is_nan(x), x, as(x < 0, x.dtype()) * M_PI); });
  pointwise("nan_to_num", any, nan_to_num);
}

void define_choices() {
  pointwise({"maximum", "clamp_min", "clamp_min.Tensor"}, any, maximum);
  pointwise({"minimum", "clamp_max", "clamp_max.Tensor"}, any, minimum);
  pointwise({"clamp", "clamp.Tensor"}, any, clamp);
  pointwise("fmax", any, [](X a, X b) { return select(is_nan(b) | (a > b), a, b); });
  pointwise("fmin", any, [](X a, X b) { return select(is_nan(b) | (a < b), a, b); });
  pointwise("heaviside", any, [](X x, X at_zero) { return select(x == 0, at_zero, x > 0); });
  pointwise("where.self", any,
            [](const Mask& mask, X a, X b) { return select(mask.is_set, a, b); });
  pointwise("masked_fill.Scalar", Rule::row_major, filled);
  pointwise("masked_fill.Tensor", Rule::row_major, [](X x, const Mask& mask, const Tensor& number) {
    TORCH_CHECK(number.dim() == 0, "masked_fill_ only supports a 0-dimensional value tensor, but ",
                "got tensor with ", number.dim(), " dimension(s).");
    if (number.is_cpu()) return filled(x, mask, number.item());
    return select(mask.is_set, as(view(number), x.dtype()), x);
  });
}

void define_logic() {
  pointwise({"eq.Tensor", "eq.Scalar"}, to_bool, [](X a, X b) { return a == b; });
  pointwise({"ne.Tensor", "ne.Scalar"}, to_bool, [](X a, X b) { return a != b; });
  pointwise({"lt.Tensor", "lt.Scalar"}, to_bool, [](X a, X b) { return a < b; });
  pointwise({"le.Tensor", "le.Scalar"}, to_bool, [](X a, X b) { return a <= b; });
  pointwise({"gt.Tensor", "gt.Scalar"}, to_bool, [](X a, X b) { return a > b; });
  pointwise({"ge.Tensor", "ge.Scalar"}, to_bool, [](X a, X b) { return a >= b; });
  pointwise("isnan", to_bool, is_nan);
  pointwise("isposinf", to_bool, [](X x) { return x == INFINITY; });
  pointwise("isneginf", to_bool, [](X x) { return x == -INFINITY; });
  pointwise("signbit", to_bool, [](X x) { return (is_floating(x) ? copysign(1.0, x) : x) < 0; });

  pointwise("logical_not", to_bool, [](X x) { return ~truth(x); });
  pointwise("logical_and", to_bool, [](X a, X b) { return truth(a) & truth(b); });
  pointwise("logical_or", to_bool, [](X a, X b) { return truth(a) | truth(b); });
  pointwise("logical_xor", to_bool, [](X a, X b) { return truth(a) ^ truth(b); });
  pointwise("bitwise_not", integers, [](X x) { return ~x; });
  pointwise("bitwise_and.Tensor", integers, [](X a, X b) { return a & b; });
  pointwise("bitwise_or.Tensor", integers, [](X a, X b) { return a | b; });
  pointwise("bitwise_xor.Tensor", integers, [](X a, X b) { return a ^ b; });
  pointwise({"bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar",
             "__ilshift__.Tensor", "__ilshift__.Scalar"},
            integers, shift_left);
  pointwise({"bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar",
             "__irshift__.Tensor", "__irshift__.Scalar"},
            integers, shift_right);
}

KERNELS {
  define_arithmetic();
  define_choices();
  define_logic();
  define({"_assert_async", "_assert_async.msg"}, [](const Tensor& self) {
    TORCH_CHECK(self.numel() == 1, "Boolean value of Tensor with ", self.numel(),
                " values is ambiguous");
    const Expr holds = truth(view(self));
    computed(checked(holds, holds, "the asserted value must be true"));
  });
}

}  // namespace
}  // namespace torch_tenon
