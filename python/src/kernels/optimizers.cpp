// The fused optimizers, each one pass over a parameter, and the steps of loss scaling.
#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;

// A learning rate is a number or a tensor.
Expr rate_of(const c10::IValue& given) {
  return given.isTensor() ? value(given.toTensor().reshape({})) : given.toDouble();
}

// The writes of one parameter's step. The last two arguments are `grad_scale` and `found_inf`.
class Step {
 public:
  Step(Arguments given, std::size_t place, bool maximises)
      : given_(given), place_(place), overflow_(unpack<Tensor>(given.back())) {
    grad = read(1);
    if (const Tensor scale = unpack<Tensor>(given[given.size() - 2]); scale.defined()) {
      grad = grad / value(scale.reshape({}));
      write(1, grad);
    }
    if (maximises) grad = -grad;
  }

  // The parameter's own tensor in the list that is that argument.
  Tensor tensor(std::size_t list) const { return given_[list].toListRef().at(place_).toTensor(); }
  Expr read(std::size_t list) const { return wide(view(tensor(list))); }

  void write(std::size_t list, const Expr& result) {
    const View target = view(tensor(list));
    writes_.push_back({target, overflow_.defined()
                                   ? select(value(overflow_.reshape({})) != 0, target, result)
                                   : result});
  }
  void run() const { ops::map(stream(), writes_); }

  Expr grad;

 private:
  Arguments given_;
  std::size_t place_;
  Tensor overflow_;
  std::vector<ops::Assignment> writes_;
};

// Numbers that depend on the count of steps are computed once, not for each element.
Expr settled(const Expr& number) { return computed(number); }

template <bool decoupled>
void adam(Arguments given, T, Results&) {
  const Expr rate = rate_of(given[6]);
  const double beta1 = given[7].toDouble(), beta2 = given[8].toDouble();
  const double decay = given[9].toDouble(), epsilon = given[10].toDouble();
  for (std::size_t i = 0; i < given[0].toListRef().size(); ++i) {
    Step step(given, i, given[12].toBool());
    Expr parameter = step.read(0), grad = step.grad;
    const Expr count = cast(value(step.tensor(5)), parameter.dtype());
    if (decay != 0 && decoupled) {
      parameter = parameter *
                  (given[6].isTensor() ? 1 - rate * decay : Expr(1 - given[6].toDouble() * decay));
    } else if (decay != 0) {
      grad = grad + parameter * decay;
    }
    const Expr old_mean = step.read(2), mean = old_mean + (grad - old_mean) * (1 - beta1);
    Expr variance = step.read(3) * beta2 + grad * grad * (1 - beta2);
    step.write(2, mean);
    step.write(3, variance);
    if (given[11].toBool()) {
      variance = maximum(variance, step.read(4));
      step.write(4, variance);
    }
    const auto correction = [&](double beta) { return -expm1(count * std::log(beta)); };
    step.write(0, parameter - mean * settled(rate / correction(beta1)) /
                                  (sqrt(variance) * settled(rsqrt(correction(beta2))) + epsilon));
    step.run();
  }
}

void sgd(Arguments given, T, Results&) {
  const double decay = given[3].toDouble(), momentum = given[4].toDouble();
  const Expr rate = rate_of(given[5]);
  for (std::size_t i = 0; i < given[0].toListRef().size(); ++i) {
    Step step(given, i, given[8].toBool());
    const Expr parameter = step.read(0);
    Expr grad = decay != 0 ? step.grad + parameter * decay : step.grad;
    if (momentum != 0) {
      const Expr velocity =
          given[9].toBool() ? grad : step.read(2) * momentum + grad * (1 - given[6].toDouble());
      // PyTorch hands over an empty buffer for the first step, even if that step is skipped.
      if (given[9].toBool()) step.tensor(2).zero_();
      step.write(2, velocity);
      grad = given[7].toBool() ? grad + velocity * momentum : velocity;
    }
    step.write(0, parameter - grad * rate);
    step.run();
  }
}

void adagrad(Arguments given, T, Results&) {
  const double decay = given[6].toDouble();
  for (std::size_t i = 0; i < given[0].toListRef().size(); ++i) {
    Step step(given, i, given[8].toBool());
    const Expr parameter = step.read(0), count = cast(value(step.tensor(3)), parameter.dtype());
    const Expr grad = decay != 0 ? step.grad + parameter * decay : step.grad;
    const Expr total = step.read(2) + grad * grad;
    const Expr rate = settled(rate_of(given[4]) / (1 + (count - 1) * given[5].toDouble()));
    step.write(2, total);
    step.write(0, parameter - grad * rate / (sqrt(total) + given[7].toDouble()));
    step.run();
  }
}

void unscale(const Tensors& grads, T overflow, T inverse_scale) {
  for (T grad : grads) {
    if (grad.numel() == 0) continue;
    const View values = view(grad), is_bad = tenon::empty(stream(), values.shape(), DType::boolean);
    ops::map(stream(), {{is_bad, ~is_finite(values)},
                        {values, wide(values) * view(inverse_scale.reshape({}))}});
    assign(overflow, select(ops::max(stream(), is_bad, ops::Axes::all()), 1, view(overflow)));
  }
}

void update_scale(T scale, T streak, T overflow, double growth, double backoff, int64_t interval) {
  const View old = view(scale).view({}), clean = view(streak).view({});
  const Expr failed = Expr(view(overflow.reshape({}))) != 0, longer = Expr(clean) + 1;
  const Expr grown = Expr(old) * growth, grows = longer == interval;
  ops::map(
      stream(),
      {{old, select(failed, Expr(old) * backoff, select(grows & is_finite(grown), grown, old))},
       {clean, select(failed | grows, 0, longer)}});
}

KERNELS {
  define_body({"_fused_adam_", "_fused_adam_.tensor_lr"}, adam<false>);
  define_body({"_fused_adamw_", "_fused_adamw_.tensor_lr"}, adam<true>);
  define_body({"_fused_sgd_", "_fused_sgd_.tensor_lr"}, sgd);
  define_body({"_fused_adagrad_", "_fused_adagrad_.tensor_lr"}, adagrad);
  define("_amp_foreach_non_finite_check_and_unscale_", unscale);
  define("_amp_update_scale_", update_scale);
}

}  // namespace
}  // namespace torch_tenon
