// Layer, group and batch normalisation. Each sees its input as [batch, group, channel, position].
#include "dispatch/registry.hpp"
#include "kernels/folds.hpp"

namespace torch_tenon {
namespace {

using T = const Tensor&;
using Wanted = std::array<bool, 3>;

struct Layout {
  Ints sizes;
  bool over_batch = false;  // else each sample has statistics of its own

  tenon::Shape axes() const { return over_batch ? tenon::Shape{0, 2, 3} : tenon::Shape{2, 3}; }
  View data(T tensor) const { return view(tensor.reshape(sizes)); }
  Expr parameter(T tensor) const { return view(tensor.reshape({1, sizes[1], sizes[2], 1})); }
  Expr statistic(T tensor) const {
    return wide(view(tensor.reshape({over_batch ? 1 : sizes[0], sizes[1], 1, 1})));
  }
  double count() const {
    return static_cast<double>((over_batch ? sizes[0] : 1) * sizes[2] * sizes[3]);
  }
};

// As on the CPU, f32 parameters beside 16-bit data make the statistics f32.
ScalarType statistics_type(T x, std::initializer_list<Tensor> parameters) {
  require_floats(x);
  ScalarType type = x.scalar_type();
  for (T each : parameters) {
    if (!each.defined() || each.dtype() == x.dtype()) continue;
    TORCH_CHECK(each.scalar_type() == at::kFloat && x.itemsize() == 2, "a norm of ", x.dtype(),
                " cannot have parameters of ", each.dtype());
    type = at::kFloat;
  }
  return type;
}

Tensor stored(const View& values, ScalarType type, IntArrayRef sizes) {
  return wrap(tenon::cast(stream(), values, dtype_of(type)).view(shape_of(sizes)));
}

Tensor new_output(T x) { return new_tensor(x.sizes(), x.scalar_type(), x.suggest_memory_format()); }

void write(const Layout& layout, T out, const Expr& result) {
  assign(out.view(layout.sizes), result);
}

void normalise(const Layout& layout, T x, const Expr& mean, const Expr& scale, T weight, T bias,
               T out) {
  Expr y = (Expr(layout.data(x)) - mean) * scale;
  if (weight.defined()) y = y * layout.parameter(weight);
  write(layout, out, bias.defined() ? y + layout.parameter(bias) : y);
}

struct Statistics {
  Statistics(const Layout& layout, T x, double epsilon) {
    const ops::Moments moments =
        ops::mean_and_variance(stream(), layout.data(x), ops::Axes(layout.axes()).kept(), 0);
    mean = moments.mean;
    variance = moments.variance;
    scale = computed(expr::rsqrt(Expr(variance) + epsilon));
  }

  View mean, variance, scale;
};

// `out` becomes the gradient for `x`. `is_fixed` says that the statistics did not come from `x`.
Triple gradients(const Layout& layout, T grad, T x, const Expr& mean, const Expr& scale, T weight,
                 bool is_fixed, Wanted wanted, T out, ScalarType type,
                 IntArrayRef parameter_sizes) {
  const View g = layout.data(grad);
  const Expr normal = (Expr(layout.data(x)) - mean) * scale;
  const tenon::Shape positions = layout.over_batch ? tenon::Shape{0, 3} : tenon::Shape{3};
  const View plain = ops::sum(stream(), g, ops::Axes(positions).kept());
  const View weighted = summed(normal * g, positions);
  const auto times_weight = [&](const Expr& each) {
    return weight.defined() ? each * layout.parameter(weight) : each;
  };
  if (wanted[0]) {
    Expr slope = times_weight(wide(g));
    if (!is_fixed) {
      const auto share = [&](const View& sums) {
        return computed(Expr(summed(times_weight(sums), {2})) / layout.count());
      };
      slope = slope - share(plain) - normal * share(weighted);
    }
    write(layout, out, slope * scale);
  }
  const auto total = [&](const View& sums) {
    return stored(ops::sum(stream(), sums, ops::Axes(0)), type, parameter_sizes);
  };
  return {wanted[0] ? out : Tensor(), wanted[1] ? total(weighted) : Tensor(),
          wanted[2] ? total(plain) : Tensor()};
}

Layout rows_of(T x, IntArrayRef shape, std::initializer_list<Tensor> parameters) {
  const auto rank = std::ssize(shape);
  TORCH_CHECK(rank >= 1 && x.dim() >= rank && x.sizes().slice(x.dim() - rank) == shape,
              "Given normalized_shape=", shape, ", expected input with that shape at its end, but ",
              "got input of size", x.sizes());
  for (T each : parameters) {
    TORCH_CHECK(!each.defined() || each.sizes() == shape, "Expected weight and bias to be of same ",
                "shape as normalized_shape, but got ", each.sizes(),
                " and normalized_shape = ", shape);
  }
  return {{c10::multiply_integers(x.sizes().slice(0, x.dim() - rank)), 1,
           c10::multiply_integers(shape), 1}};
}

Triple layer_norm(T x, const Ints& shape, T weight, T bias, double epsilon) {
  const Layout layout = rows_of(x, shape, {weight, bias});
  const ScalarType type = statistics_type(x, {weight, bias});
  Ints sizes(x.sizes());
  std::fill(sizes.end() - std::ssize(shape), sizes.end(), 1);
  const Tensor out = new_tensor(x.sizes(), x.scalar_type());
  const Statistics statistics(layout, x, epsilon);
  normalise(layout, x, statistics.mean, statistics.scale, weight, bias, out);
  if (layout.count() == 0) tenon::fill(stream(), statistics.mean, 0);
  return {out, stored(statistics.mean, type, sizes), stored(statistics.scale, type, sizes)};
}

Triple layer_norm_backward(T grad, T x, const Ints& shape, T mean, T scale, T weight, T bias,
                           Wanted wanted) {
  const Layout layout = rows_of(x, shape, {weight, bias});
  const ScalarType type = statistics_type(x, {weight, bias});
  const Tensor out = new_tensor(x.sizes(), x.scalar_type());
  const View g = layout.data(grad);
  const Expr spread = layout.statistic(scale);
  const Expr normal = (Expr(layout.data(x)) - layout.statistic(mean)) * spread;
  const View weighted = computed(normal * g);
  if (wanted[0]) {
    // Products with the weight sum each row without another pass that writes it.
    const int64_t rows = layout.sizes[0], width = layout.sizes[2];
    const View factors = weight.defined() ? view(weight.reshape({width, 1}))
                                          : tenon::full(stream(), {width, 1}, 1, wide_dtype(x));
    const auto share = [&](const View& terms) {
      const View sums = tenon::empty(stream(), {rows, 1}, wide_dtype(x));
      ops::matmul(stream(), tenon::reshape(stream(), terms, {rows, width}), factors, {}, sums);
      return computed(Expr(sums.view({rows, 1, 1, 1})) / layout.count());
    };
    const Expr slope = weight.defined() ? wide(g) * layout.parameter(weight) : wide(g);
    write(layout, out, (slope - share(g) - normal * share(weighted)) * spread);
  }
  const auto total = [&](const View& terms) {
    return stored(ops::sum(stream(), terms, ops::Axes(0)), type, shape);
  };
  return {wanted[0] ? out : Tensor(), wanted[1] ? total(weighted) : Tensor(),
          wanted[2] ? total(g) : Tensor()};
}

Triple group_norm(T x, T weight, T bias, int64_t batch, int64_t channels, int64_t positions,
                  int64_t groups, double epsilon) {
  const ScalarType type = statistics_type(x, {weight, bias});
  const Layout layout{{batch, groups, channels / groups, positions}};
  const Tensor out = new_output(x);
  const Statistics statistics(layout, x, epsilon);
  normalise(layout, x, statistics.mean, statistics.scale, weight, bias, out);
  return {out, stored(statistics.mean, type, {batch, groups}),
          stored(statistics.scale, type, {batch, groups})};
}

Triple group_norm_backward(T grad, T x, T mean, T scale, T weight, int64_t batch, int64_t channels,
                           int64_t positions, int64_t groups, Wanted wanted) {
  const Layout layout{{batch, groups, channels / groups, positions}};
  return gradients(layout, grad, x, layout.statistic(mean), layout.statistic(scale), weight, false,
                   wanted, new_output(x), statistics_type(x, {weight, mean}), {channels});
}

Layout channels_of(T x) {
  TORCH_CHECK(x.dim() >= 2, "batch norm needs a batch and channels, but got input of size ",
              x.sizes());
  return {{x.size(0), x.size(1), 1, c10::multiply_integers(x.sizes().slice(2))}, true};
}

// The schema does not say that it writes the running statistics, so a fallback would lose them.
Triple batch_norm(T x, T weight, T bias, T running_mean, T running_variance, bool training,
                  double momentum, double epsilon) {
  const ScalarType type = statistics_type(x, {weight, bias, running_mean, running_variance});
  const Layout layout = channels_of(x);
  const Tensor out = new_output(x);
  if (!training) {
    TORCH_CHECK_VALUE(running_mean.defined() && running_variance.defined(),
                      "running_mean and running_var must be defined in evaluation mode");
    Expr scale = expr::rsqrt(layout.statistic(running_variance) + epsilon);
    if (weight.defined()) scale = scale * layout.parameter(weight);
    normalise(layout, x, layout.statistic(running_mean), computed(scale), {}, bias, out);
    return {out, new_tensor({0}, type), new_tensor({0}, type)};
  }
  TORCH_CHECK(x.numel() != 0,
              "input tensor must have at least one element, but got input_sizes = ", x.sizes());
  const Statistics statistics(layout, x, epsilon);
  normalise(layout, x, statistics.mean, statistics.scale, weight, bias, out);
  const auto follow = [&](T running, const View& seen, double factor) {
    if (!running.defined()) return;
    assign(running,
           Expr(view(running)) * (1 - momentum) + Expr(seen.view({-1})) * (momentum * factor));
  };
  follow(running_mean, statistics.mean, 1);
  follow(running_variance, statistics.variance, layout.count() / (layout.count() - 1));
  return {out, stored(statistics.mean, type, {x.size(1)}),
          stored(statistics.scale, type, {x.size(1)})};
}

Triple batch_norm_backward(T grad, T x, T weight, T running_mean, T running_variance, T mean,
                           T scale, bool training, double epsilon, Wanted wanted) {
  const Layout layout = channels_of(x);
  const Expr spread = training
                          ? layout.statistic(scale)
                          : computed(expr::rsqrt(layout.statistic(running_variance) + epsilon));
  return gradients(layout, grad, x, layout.statistic(training ? mean : running_mean), spread,
                   weight, !training, wanted, new_output(x),
                   statistics_type(x, {weight, running_mean}), {x.size(1)});
}

KERNELS {
  define("native_layer_norm", layer_norm);
  define("native_layer_norm_backward", layer_norm_backward);
  define("native_group_norm", group_norm);
  define("native_group_norm_backward", group_norm_backward);
  define({"native_batch_norm", "_native_batch_norm_legit"}, batch_norm);
  define("_native_batch_norm_legit.no_stats",
         [](T x, T weight, T bias, bool training, double momentum, double epsilon) {
           return batch_norm(x, weight, bias, {}, {}, training, momentum, epsilon);
         });
  define("_batch_norm_with_update", [](T x, T weight, T bias, T mean, T variance, double momentum,
                                       double epsilon) {
    return std::tuple_cat(batch_norm(x, weight, bias, mean, variance, true, momentum, epsilon),
                          std::tuple(new_tensor({0}, at::kByte)));
  });
  define({"native_batch_norm_backward", "batch_norm_backward"}, batch_norm_backward);
}

}  // namespace
}  // namespace torch_tenon
