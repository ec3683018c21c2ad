// Convolution, pooling and batch norm.
#include <cmath>

#include "operators/expressions/expression.hpp"
#include "operators/ops/operands.hpp"
#include "support/unshared.hpp"
#include "tenon/convolution.hpp"
#include "tenon/math.hpp"
#include "tenon/transfer.hpp"

namespace tenon {

struct detail::ConvolutionSettings {
  static ConvolutionSettings of(const ops::ConvolutionOptions& options) {
    return options.settings_ ? *options.settings_ : ConvolutionSettings{};
  }

  Shape stride, padding, dilation, output_padding;
  std::int64_t groups = 1;
  ops::Rounding rounding = ops::Rounding::exact;
};

namespace ops {
namespace {

using namespace detail;
using Given = std::initializer_list<NamedOperand>;
namespace schema = schemas::convolution;

// A setting with a value for each axis. If none is given, that is `least`.
Shape per_axis(std::string_view op, Given given, std::string_view name, const Shape& values,
               std::size_t count, std::int64_t least) {
  const auto fits = [&](std::int64_t value) {
    return value >= least && value <= schemas::largest_attribute;
  };
  if ((values.size() > 1 && values.size() != count) || !std::ranges::all_of(values, fits)) {
    refuse_operands(op,
                    detail::concat(name, " is ", values, ", and must have 1 or ", count,
                                   " values from ", least, " to 2^31 - 1"),
                    given);
  }
  Shape all;
  for (std::size_t axis = 0; axis < count; ++axis)
    all.push_back(values.empty() ? least : values[axis % values.size()]);
  return all;
}

// The settings of a call whose first two operands are given.
struct Convolution : ConvolutionSettings {
  Convolution(std::string_view name, Given operands, const ConvolutionOptions& options)
      : ConvolutionSettings(of(options)), op(name), given(operands) {
    const NamedOperand &first = given.begin()[0], &second = given.begin()[1];
    require(op, {first, second});
    expect(first.tensor.rank() >= 3 && first.tensor.rank() <= 5 &&
               second.tensor.rank() == first.tensor.rank(),
           detail::concat(first.name, " and ", second.name, " must both have rank 3, 4 or 5"));
    count = first.tensor.shape().size() - 2;
    stride = per_axis(op, given, "stride", stride, count, 1);
    padding = per_axis(op, given, "padding", padding, count, 0);
    dilation = per_axis(op, given, "dilation", dilation, count, 1);
    output_padding = per_axis(op, given, "output_padding", output_padding, count, 0);
  }

  void expect(bool holds, std::string_view problem) const {
    if (!holds) refuse_operands(op, problem, given);
  }

  // What the dilated kernel covers of an axis.
  __int128_t reach(const Tensor& weight, std::size_t axis) const {
    return __int128_t{weight.shape()[2 + axis] - 1} * dilation[axis] + 1;
  }

  void run(const Stream& stream, const hal::Schema& which, std::string_view layout,
           std::initializer_list<const Tensor*> operands) const {
    std::array<std::int64_t, std::size(schema::attributes)> attributes{};
    for (std::size_t axis = 0; axis < schema::max_dimensions; ++axis) {
      attributes[schema::stride + axis] = axis < count ? stride[axis] : 1;
      attributes[schema::padding + axis] = axis < count ? padding[axis] : 0;
      attributes[schema::dilation + axis] = axis < count ? dilation[axis] : 1;
    }
    attributes[schema::groups] = groups;
    attributes[schema::rounding] = static_cast<std::int64_t>(rounding);
    const Wording wording{op, layout, given};
    dispatch(stream, &wording, which, operands, attributes, {});
  }

  std::string_view op;
  Given given;
  std::size_t count = 0;  // of the axes of positions
};

// [C] as [C, 1, ...], to broadcast with `x`.
Tensor per_channel(const Tensor& values, const Tensor& x) {
  Shape shape{x.extent(1)};
  for (int axis = 2; axis < x.rank(); ++axis) shape.push_back(1);
  return values.view(shape);
}

double lowest(DType dtype) {
  if (is_floating(dtype)) return -INFINITY;
  const bool has_sign =
      is_among(hal::dtype_set({TENON_I8, TENON_I16, TENON_I32, TENON_I64}), dtype);
  return has_sign ? -std::ldexp(1, dtype_bits(dtype) - 1) : 0;
}

// A fold over a view that has an axis for each axis of the window.
Tensor pool(std::string_view op, const Stream& stream, schemas::fold::Kind kind, const Tensor& x,
            const Shape& window, const Shape& stride, const Shape& padding, const Tensor& out) {
  const Given given{{"x", x}, {"out", out}};
  const std::size_t count = window.size();
  require(op, {{"x", x}}, static_cast<int>(count));
  require_reals(op, stream, given);
  const std::size_t rank = x.shape().size(), first = rank - count;
  if (count == 0 || rank + count > Shape::max_rank) {
    refuse_operands(op, "the window must have an axis, and together with x at most 8", given);
  }
  const Shape taps = per_axis(op, given, "window", window, count, 1);
  const Shape steps = per_axis(op, given, "stride", stride.empty() ? window : stride, count, 1);
  const Shape margins = per_axis(op, given, "padding", padding, count, 0);
  Shape padded_shape = x.shape(), shape = x.shape();
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t extent = padded_shape[first + i] += 2 * margins[i];
    if (2 * margins[i] > taps[i] || taps[i] > extent || x.shape()[first + i] == 0) {
      refuse_operands(
          op,
          detail::concat("the window ", window,
                         " must fit in the padded input, and be at least twice the padding ",
                         margins),
          given);
    }
    shape[first + i] = (extent - taps[i]) / steps[i] + 1;
  }
  const bool averages = kind == schemas::fold::mean;
  const DType dtype = averages ? as_floating(x.dtype()) : x.dtype();
  require_storable(op, dtype, out);
  Tensor result = output(op, stream, out, shape, dtype);

  Tensor padded = x;
  if (padded_shape != x.shape()) {
    Tensor inside = padded = full(stream, padded_shape, averages ? 0 : lowest(dtype), x.dtype());
    for (std::size_t i = 0; i < count; ++i) {
      inside = inside.slice(static_cast<int>(first + i), margins[i],
                            padded_shape[first + i] - margins[i]);
    }
    copy(stream, x, inside);
  }
  const TensorState& base = state_of(padded);
  Shape strides = joined(base.strides, axes(base.strides, first, rank));
  Shape folded = shape;
  for (std::size_t i = 0; i < count; ++i) {
    if (shape[first + i] > 1) strides[first + i] *= steps[i];
    folded.push_back(1);
  }
  const Tensor windows = make_view(base, base.dtype, joined(shape, taps), strides, base.offset);
  const Tensor written = result.view(folded);
  dispatch(stream, {op, "x and out [..., positions...]", given}, schemas::fold::schema,
           {&windows, &written, nullptr, nullptr}, {kind, ((std::int64_t{1} << count) - 1) << rank},
           {real(0)});
  return result;
}

void check_channels(std::string_view op, const Stream& stream, const Tensor& x, const Tensor& out,
                    Given per_channel) {
  require(op, {{"x", x}}, 2);
  require_reals(op, stream, {{"x", x}, {"out", out}});
  require_reals(op, stream, per_channel);
  require_storable(op, DType::f32, out);
  for (const NamedOperand& each : per_channel) {
    if (each.tensor &&
        (each.tensor.shape() != Shape{x.extent(1)} || !is_floating(each.tensor.dtype()))) {
      refuse_operands(op, detail::concat(each.name, " must be a float [C] for an x of [B, C, ...]"),
                      {{"x", x}, each});
    }
  }
}

}  // namespace

ConvolutionOptions& ConvolutionOptions::stride(const Shape& stride) {
  unshared(settings_).stride = stride;
  return *this;
}

ConvolutionOptions& ConvolutionOptions::padding(const Shape& padding) {
  unshared(settings_).padding = padding;
  return *this;
}

ConvolutionOptions& ConvolutionOptions::dilation(const Shape& dilation) {
  unshared(settings_).dilation = dilation;
  return *this;
}

ConvolutionOptions& ConvolutionOptions::groups(std::int64_t groups) {
  unshared(settings_).groups = groups;
  return *this;
}

ConvolutionOptions& ConvolutionOptions::output_padding(const Shape& padding) {
  unshared(settings_).output_padding = padding;
  return *this;
}

ConvolutionOptions& ConvolutionOptions::rounding(Rounding rounding) {
  unshared(settings_).rounding = rounding;
  return *this;
}

Tensor convolution(const Stream& stream, const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const ConvolutionOptions& options, const Tensor& out) {
  const Given given{{"x", x}, {"weight", weight}, {"bias", bias}, {"out", out}};
  const Convolution call("convolution", given, options);
  Shape shape{x.extent(0), weight.extent(0)};
  for (std::size_t axis = 0; axis < call.count; ++axis) {
    const __int128_t room = x.shape()[2 + axis] + 2 * call.padding[axis] - call.reach(weight, axis);
    call.expect(room >= 0, "the dilated kernel must fit in the padded input");
    call.expect(call.output_padding[axis] == 0, "only transposed_convolution takes output_padding");
    shape.push_back(static_cast<std::int64_t>(room) / call.stride[axis] + 1);
  }
  Tensor result = output(call.op, stream, out, shape, x.dtype());
  call.run(stream, schema::schema,
           "x [B, C, positions...], weight [O, C / groups, taps...] and bias [O]",
           {&x, &weight, &bias, &result});
  return result;
}

Tensor transposed_convolution(const Stream& stream, const Tensor& x, const Tensor& weight,
                              const Tensor& bias, const ConvolutionOptions& options,
                              const Tensor& out) {
  const Given given{{"x", x}, {"weight", weight}, {"out", out}, {"bias", bias}};
  const Convolution call("transposed_convolution", given, options);
  call.expect(x.extent(1) == weight.extent(0) && call.groups > 0 && call.groups <= x.extent(1) &&
                  x.extent(1) % call.groups == 0,
              "weight must be [C, O / groups, taps...] for an x of [B, C, positions...], and "
              "groups must divide C");
  Shape shape{x.extent(0), weight.extent(1) * call.groups};
  for (std::size_t axis = 0; axis < call.count; ++axis) {
    const __int128_t extent = __int128_t{x.shape()[2 + axis] - 1} * call.stride[axis] -
                              __int128_t{2} * call.padding[axis] + call.reach(weight, axis) +
                              call.output_padding[axis];
    call.expect(call.output_padding[axis] < call.stride[axis],
                "output_padding must be below the stride");
    call.expect(extent > 0, "the padding leaves no position");
    shape.push_back(static_cast<std::int64_t>(std::min<__int128_t>(extent, INT64_MAX)));
  }
  Tensor result = output(call.op, stream, out, shape, x.dtype());
  require_reals(call.op, stream, {{"bias", bias}});
  call.expect(!bias || bias.shape() == Shape{shape[1]},
              "bias must have a value for each channel of the result");
  const Tensor products = bias && spans_meet(state_of(bias), state_of(result))
                              ? empty(stream, shape, result.dtype())
                              : result;
  call.run(stream, schemas::convolution_backward_input::schema,
           "x [B, C, positions...], weight [C, O / groups, taps...] and bias [O]",
           {&x, &weight, &products});
  return bias ? evaluate(call.op, stream, Expr(products) + per_channel(bias, result), result)
              : result;
}

Tensor convolution_backward_input(const Stream& stream, const Tensor& grad_out,
                                  const Tensor& weight, const Shape& x_shape,
                                  const ConvolutionOptions& options, const Tensor& out) {
  const hal::Schema& which = schemas::convolution_backward_input::schema;
  require(which.name, {{"grad_out", grad_out}});
  Tensor result = output(which.name, stream, out, x_shape, grad_out.dtype());
  Convolution(which.name, {{"grad_out", grad_out}, {"weight", weight}, {"out", result}}, options)
      .run(stream, which, "the shapes that convolution gave and took",
           {&grad_out, &weight, &result});
  return result;
}

Tensor convolution_backward_weight(const Stream& stream, const Tensor& x, const Tensor& grad_out,
                                   const Shape& weight_shape, const ConvolutionOptions& options,
                                   const Tensor& out) {
  const hal::Schema& which = schemas::convolution_backward_weight::schema;
  require(which.name, {{"x", x}});
  Tensor result = output(which.name, stream, out, weight_shape, x.dtype());
  Convolution(which.name, {{"x", x}, {"grad_out", grad_out}, {"out", result}}, options)
      .run(stream, which, "the shapes that convolution took and gave", {&x, &grad_out, &result});
  return result;
}

Tensor max_pool(const Stream& stream, const Tensor& x, const Shape& window, const Shape& stride,
                const Shape& padding, const Tensor& out) {
  return pool("max_pool", stream, schemas::fold::maximum, x, window, stride, padding, out);
}

Tensor average_pool(const Stream& stream, const Tensor& x, const Shape& window, const Shape& stride,
                    const Shape& padding, const Tensor& out) {
  return pool("average_pool", stream, schemas::fold::mean, x, window, stride, padding, out);
}

Tensor batch_norm(const Stream& stream, const Tensor& x, const Tensor& mean, const Tensor& variance,
                  const Tensor& weight, const Tensor& bias, double epsilon, const Tensor& out) {
  constexpr std::string_view op = "batch_norm";
  require(op, {{"mean", mean}, {"variance", variance}});
  check_channels(op, stream, x, out,
                 {{"mean", mean}, {"variance", variance}, {"weight", weight}, {"bias", bias}});
  Tensor result = output(op, stream, out, x.shape(), as_floating(x.dtype()));
  const DType wide = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  Expr scale = expr::rsqrt(expr::cast(variance, wide) + epsilon);
  if (weight) scale = scale * weight;
  Expr value = (Expr(x) - per_channel(mean, x)) * per_channel(evaluate(op, stream, scale), x);
  if (bias) value = value + per_channel(bias, x);
  return evaluate(op, stream, value, result);
}

}  // namespace ops
}  // namespace tenon
