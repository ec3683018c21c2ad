// Activation functions, and their gradients.
#include <tenon/training.hpp>

#include "dispatch/pointwise.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using enum Rule;
using S = const Scalar&;

bool is_by_tanh(std::string_view approximate) {
  TORCH_CHECK(approximate == "none" || approximate == "tanh",
              "approximate argument must be either none or tanh.");
  return approximate == "tanh";
}

Expr gelu_slope(X grad, X x, std::string_view approximate) {
  if (!is_by_tanh(approximate)) {
    return grad *
           (0.5 * erfc(x * -M_SQRT1_2) + x * exp(x * x * -0.5) * (M_2_SQRTPI * M_SQRT1_2 / 2));
  }
  constexpr double scale = M_SQRT2 * M_2_SQRTPI, cubic = 0.044715;
  const Expr square = x * x, share = sigmoid(x * (square * (scale * cubic) + scale));
  return grad * share * (1 + x * (1 - share) * (square * (3 * scale * cubic) + scale));
}

// Tenon has an operator for the usual case, which a device may have tuned.
void gelu_backward(Arguments given, const Tensor& target, Results& results) {
  const Tensor &grad = given[0].toTensor(), &x = given[1].toTensor();
  if (target.defined() || !x.is_floating_point() || x.scalar_type() == at::kDouble ||
      grad.dtype() != x.dtype() || !grad.sizes().equals(x.sizes()) || !grad.is_privateuseone()) {
    return formula_body("gelu_backward", floats, gelu_slope)(given, target, results);
  }
  const Tensor out = new_like(grad, x.scalar_type());
  (is_by_tanh(given[2].toStringView()) ? ops::gelu_tanh_backward : ops::gelu_backward)(
      stream(), view(x), view(grad), view(out));
  results.emplace_back(out);
}

Expr elu_backward(X grad, S alpha, S scale, S input_scale, bool is_result, X x) {
  const double height = alpha.toDouble() * scale.toDouble(), rate = input_scale.toDouble();
  TORCH_CHECK(!is_result || alpha.toDouble() >= 0,
              "In-place elu backward calculation is triggered with a negative slope which is not "
              "supported. Please call out-of-place version instead.");
  const Expr slope = is_result ? (x + height) * rate : exp(x * rate) * (height * rate);
  return grad * select(x <= 0, slope, scale.toDouble());
}

Expr leaky_relu_backward(X grad, X x, S slope, bool is_result) {
  TORCH_CHECK(!is_result || slope.toDouble() >= 0,
              "In-place leakyReLu backward calculation is triggered with a negative slope which is "
              "not supported. Please call out-of-place version instead.");
  return select(x > 0, grad, grad * slope.toDouble());
}

Expr like(X x, S number) { return value(number, scalar_type_of(x.dtype())); }

Expr is_within(X x, S limit) { return abs(x) <= limit.toDouble(); }

Expr softshrink(X x, S limit) {
  const double size = limit.toDouble();
  TORCH_CHECK(size >= 0 && size <= std::numeric_limits<float>::max(),
              "lambda must be in range [0, max], but found ", size);
  return select(is_within(x, limit), 0, x - copysign(size, x));
}

Expr soft_tanh(X x) { return tanh(log1p(exp(x))); }

KERNELS {
  pointwise("relu", numbers, [](X x) { return maximum(x, 0); });
  pointwise("threshold", numbers,
            [](X x, S limit, S low) { return select(x <= like(x, limit), like(x, low), x); });
  pointwise("threshold_backward", numbers,
            [](X grad, X x, S limit) { return select(x <= like(x, limit), 0, grad); });
  pointwise("gelu", floats, [](X x, std::string_view approximate) {
    return is_by_tanh(approximate) ? gelu_tanh(x) : gelu(x);
  });
  define_body("gelu_backward", gelu_backward);
  pointwise("silu", floats, silu);
  pointwise("silu_backward", floats, [](X grad, X x) {
    const Expr share = sigmoid(x);
    return grad * share * (1 + x * (1 - share));
  });
  pointwise("sigmoid_backward", floats, [](X grad, X y) { return grad * (1 - y) * y; });
  pointwise("tanh_backward", floats, [](X grad, X y) { return grad * (1 - y * y); });
  pointwise("leaky_relu", floats,
            [](X x, S slope) { return select(x > 0, x, x * slope.toDouble()); });
  pointwise("leaky_relu_backward", floats, leaky_relu_backward);
  pointwise("_prelu_kernel", floats, [](X x, X slope) { return select(x > 0, x, x * slope); });
  pointwise("elu", floats, [](X x, S alpha, S scale, S input_scale) {
    return scale.toDouble() *
           select(x <= 0, expm1(x * input_scale.toDouble()) * alpha.toDouble(), x);
  });
  pointwise("elu_backward", floats, elu_backward);
  pointwise("hardtanh", numbers, [](X x, S low, S high) {
    const auto held = [&](S bound) {
      return is_floating(x) ? Expr(bound.toDouble()) : Expr(bound.toLong());
    };
    return clamped(x, held(low), held(high));
  });
  pointwise("hardtanh_backward", floats, [](X grad, X x, S low, S high) {
    return select((x <= low.toDouble()) | (x >= high.toDouble()), 0, grad);
  });
  pointwise("hardsigmoid", floats, [](X x) { return clamped(x + 3, 0, 6) / 6; });
  pointwise("hardsigmoid_backward", floats,
            [](X grad, X x) { return select(abs(x) < 3, grad / 6, 0); });
  pointwise("hardswish", floats, [](X x) { return x * clamped(x + 3, 0, 6) / 6; });
  pointwise("hardswish_backward", floats, [](X grad, X x) {
    return select(x <= -3, 0, select(x < 3, grad * (x / 3 + 0.5), grad));
  });
  pointwise("softplus", floats, [](X x, S beta, S limit) {
    const Expr z = wide(x) * beta.toDouble();
    return select(z > limit.toDouble(), x, log1p(exp(z)) / beta.toDouble());
  });
  pointwise("softplus_backward", floats, [](X grad, X x, S beta, S limit) {
    const Expr z = wide(x) * beta.toDouble();
    return select(z > limit.toDouble(), grad, grad * sigmoid(z));
  });
  pointwise("mish", floats, [](X x) { return x * soft_tanh(x); });
  pointwise("mish_backward", floats, [](X grad, X x) {
    const Expr t = soft_tanh(x);
    return grad * (t + x * sigmoid(x) * (1 - t * t));
  });
  pointwise("hardshrink", floats, [](X x, S limit) { return select(is_within(x, limit), 0, x); });
  pointwise("softshrink", floats, softshrink);
  pointwise({"hardshrink_backward", "softshrink_backward"}, floats,
            [](X grad, X x, S limit) { return select(is_within(x, limit), 0, grad); });
  define("log_sigmoid_forward", [](const Tensor& self) {
    require_floats(self);
    const Expr x = view(self);
    return Pair(assign(new_like(self, self.scalar_type()), minimum(x, 0) - log1p(exp(-abs(x)))),
                new_tensor({0}, self.scalar_type()));
  });
  pointwise("log_sigmoid_backward", floats, [](X grad, X x) { return grad * sigmoid(-x); });
}

}  // namespace
}  // namespace torch_tenon
