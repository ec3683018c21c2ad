// Softmax, and the losses that classifiers and regressions use.
#include <ATen/WrapDimUtils.h>
#include <ATen/core/Reduction.h>

#include "dispatch/pointwise.hpp"
#include "kernels/folds.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;

template <bool logarithm>
Tensor softmax(T self, int64_t dim, bool to_float) {
  require_floats(self);
  const int axis = static_cast<int>(at::maybe_wrap_dim(dim, self.dim()));
  const Tensor out = new_tensor(self.sizes(), to_float ? at::kFloat : self.scalar_type());
  if (out.numel() == 0) return out;
  const View x = with_axis(view(self)), result = with_axis(view(out));
  if (x.dtype() != DType::f64 && axis == x.rank() - 1) {
    (logarithm ? ops::log_softmax : ops::softmax)(stream(), x, result);
    return out;
  }
  const Expr shifted = wide(x) - ops::max(stream(), x, ops::Axes(axis).kept());
  const View total = summed(exp(shifted), {axis});
  ops::map(stream(), logarithm ? shifted - computed(log(total)) : exp(shifted) / total, result);
  return out;
}

template <bool logarithm>
Tensor softmax_backward(T grad, T output, int64_t dim, ScalarType type) {
  const int64_t axis = at::maybe_wrap_dim(dim, grad.dim());
  const Tensor out = new_tensor(grad.sizes(), type == at::kHalf ? type : grad.scalar_type());
  const View g = with_axis(view(grad)), y = with_axis(view(output));
  const Expr slope = logarithm ? wide(g) - exp(y) * ops::sum(stream(), g, ops::Axes(axis).kept())
                               : (wide(g) - summed(wide(g) * y, {axis})) * y;
  ops::map(stream(), slope, with_axis(view(out)));
  return out;
}

// The labels of `self` [N, C, ...] or [C], with extent 1 on the axis of classes.
struct Labels {
  Labels(T self, T target, T weight, int64_t ignored) : axis(self.dim() == 1 ? 0 : 1) {
    require_floats(self);
    TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
                "expected target dtype to be Long or Byte, but got ", target.dtype());
    TORCH_CHECK(self.dim() > 0, "the input of a loss needs an axis of classes");
    Ints shape(self.sizes());
    shape.erase(shape.begin() + axis);
    TORCH_CHECK(target.sizes().equals(shape) || (self.dim() == 1 && target.numel() == 1),
                "size mismatch (got input: ", self.sizes(), ", target: ", target.sizes(), ")");
    TORCH_CHECK(!weight.defined() || (weight.dim() == 1 && weight.numel() == self.size(axis)),
                "weight tensor should be defined either for all ", self.size(axis),
                " classes or no classes but got weight tensor of shape: ", weight.sizes());
    shape.insert(shape.begin() + axis, 1);
    const Expr given = as(view(target.reshape(shape)), DType::i64);
    counts = given != ignored;
    classes = computed(select(counts, given, 0));
    share = cast(counts, wide_dtype(self));
    if (weight.defined()) {
      const View each = ops::take(stream(), view(weight), 0, classes.view({target.numel()}));
      share = select(counts, wide(each.view(classes.shape())), 0);
    }
  }

  int axis;
  Expr counts, share;
  View classes;
};

Pair nll_loss(T self, T target, T weight, int64_t reduction, int64_t ignored) {
  const Labels labels(self, target, weight, ignored);
  const Expr chosen = ops::take(stream(), view(self), labels.axis, labels.classes);
  const Expr losses = select(labels.counts, -wide(chosen) * labels.share, 0);
  const Tensor total_weight = new_tensor({}, self.scalar_type());
  if (reduction == at::Reduction::None && self.dim() > 1) {
    const Tensor out = new_tensor(target.sizes(), self.scalar_type());
    assign(out.unsqueeze(1), losses);
    return {out, total_weight.zero_()};
  }
  const Expr total = ops::sum(stream(), computed(losses), ops::Axes::all());
  const Expr count = ops::sum(stream(), computed(labels.share), ops::Axes::all());
  const Tensor out = new_tensor({}, self.scalar_type());
  ops::map(stream(), {{view(out), reduction == at::Reduction::Mean ? total / count : total},
                      {view(total_weight), count}});
  return {out, total_weight};
}

Tensor nll_loss_backward(T grad, T self, T target, T weight, int64_t reduction, int64_t ignored,
                         T total_weight) {
  const Labels labels(self, target, weight, ignored);
  Expr slope = labels.share * view(grad.dim() == 0 ? grad : grad.unsqueeze(labels.axis));
  if (reduction == at::Reduction::Mean) slope = slope / view(total_weight);
  const Tensor out = self.new_zeros(self.sizes());
  ops::put(stream(), view(out), labels.axis, labels.classes,
           computed(select(labels.counts, -slope, 0)));
  return out;
}

// A loss of each element, and its slope. Both take the operator's arguments from `self` on.
template <typename Loss, typename Slope>
void define_loss(const std::string& name, std::size_t reduction_at, Loss loss, Slope slope) {
  define_body(name, [=, each = formula_body(name, Rule::floats, +loss)](Arguments given, T,
                                                                        Results& results) {
    each(given, {}, results);
    const Tensor losses = results[0].toTensor();
    const int64_t reduction = given[reduction_at].toInt();
    if (reduction != at::Reduction::None) {
      results[0] = reduction == at::Reduction::Mean ? losses.mean() : losses.sum();
    }
  });
  define_body(name + "_backward", [=, each = formula_body(name, Rule::floats, +slope)](
                                      Arguments given, T, Results& results) {
    c10::SmallVector<c10::IValue, 8> scaled(given.begin(), given.end());
    if (given[reduction_at + 1].toInt() == at::Reduction::Mean) {
      scaled[0] = given[0].toTensor().div(given[1].toTensor().numel());
    }
    each(scaled, {}, results);
  });
}

Expr huber(X a, X b, double delta) {
  const Expr distance = abs(wide(a) - b);
  return select(distance < delta, distance * distance * 0.5, (distance - 0.5 * delta) * delta);
}

Expr binary_cross_entropy(X x, X target, MaybeX weight) {
  const Expr p = checked(wide(x), (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1),
                         "all elements of input and target should be between 0 and 1");
  const Expr loss = (target - 1) * maximum(log1p(-p), -100) - target * maximum(log(p), -100);
  return weight ? loss * *weight : loss;
}

KERNELS {
  define("_softmax", softmax<false>);
  define("_log_softmax", softmax<true>);
  define("_softmax_backward_data", softmax_backward<false>);
  define("_log_softmax_backward_data", softmax_backward<true>);
  define({"nll_loss_forward", "nll_loss2d_forward"}, nll_loss);
  define({"nll_loss_backward", "nll_loss2d_backward"}, nll_loss_backward);

  define_loss(
      "mse_loss", 2,
      [](X a, X b) {
        const Expr distance = a - b;
        return distance * distance;
      },
      [](X grad, X a, X b) { return (a - b) * grad * 2; });
  define_loss(
      "huber_loss", 2,
      [](X a, X b, int64_t, double delta) {
        TORCH_CHECK(delta > 0, "huber_loss does not support non-positive values for delta.");
        return huber(a, b, delta);
      },
      [](X grad, X a, X b, int64_t, double delta) { return clamped(a - b, -delta, delta) * grad; });
  define_loss(
      "smooth_l1_loss", 2,
      [](X a, X b, int64_t, double beta) {
        TORCH_CHECK(beta >= 0, "smooth_l1_loss does not support negative values for beta.");
        return beta == 0 ? abs(a - b) : huber(a, b, beta) / beta;
      },
      [](X grad, X a, X b, int64_t, double beta) {
        return (beta == 0 ? sign(a - b) : clamped((a - b) / beta, -1, 1)) * grad;
      });
  define_loss("binary_cross_entropy", 3, binary_cross_entropy,
              [](X grad, X x, X target, MaybeX weight) {
                const Expr slope = grad * (x - target) / maximum((1 - x) * x, 1e-12);
                return weight ? slope * *weight : slope;
              });
}

}  // namespace
}  // namespace torch_tenon
