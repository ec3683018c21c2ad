// Upsampling, and padding by reflection and replication.
#include "kernels/taps.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;

// One axis of an upsampling, in the float type and with the rounding of PyTorch's kernels.
struct Stretch {
  int64_t inputs, outputs;
  double scale;  // inputs for each output
  bool aligns_corners;
  DType dtype;

  Expr real(const Expr& number) const { return cast(number, dtype); }
  Expr inside(const Expr& place) const { return clamped(cast(place, DType::i64), 0, inputs - 1); }
  Expr centre(const Expr& output) const { return (real(output) + 0.5) * scale; }
  Expr source(const Expr& output) const {
    return aligns_corners ? real(output) * scale : centre(output) - 0.5;
  }
};

Expr triangle(const Expr& distance) { return maximum(1 - abs(distance), 0); }

Expr cubic(const Expr& distance, double a) {
  const Expr x = abs(distance);
  return select(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1,
                select(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0));
}

// PyTorch passes over the given factor where the size stays, or doubles.
Taps nearest(Stretch s) {
  if (s.outputs == s.inputs) s.scale = 1;
  if (s.outputs == 2 * s.inputs) s.scale = 0.5;
  return {s.inputs, s.outputs, 1,
          [=](const Expr& output, const Expr&) { return s.inside(s.real(output) * s.scale); }};
}

Taps nearest_exact(Stretch s) {
  return {s.inputs, s.outputs, 1,
          [=](const Expr& output, const Expr&) { return s.inside(s.centre(output)); }};
}

Taps linear(Stretch s) {
  const auto source = [=](const Expr& output) {
    return s.inputs == s.outputs ? s.real(output) : maximum(s.source(output), 0);
  };
  return {
      s.inputs, s.outputs, 2,
      [=](const Expr& output, const Expr& tap) { return s.inside(floor(source(output)) + tap); },
      [=](const Expr& output, const Expr& tap) {
        return triangle(source(output) - floor(source(output)) - tap);
      }};
}

Taps bicubic(Stretch s) {
  return {s.inputs, s.outputs, 4,
          [=](const Expr& output, const Expr& tap) {
            return s.inside(floor(s.source(output)) + tap - 1);
          },
          [=](const Expr& output, const Expr& tap) {
            return cubic(s.source(output) - floor(s.source(output)) - (tap - 1), -0.75);
          }};
}

// The filter widens as the image shrinks.
template <int width>
Taps antialiased(Stretch s) {
  const double widening = std::max(s.scale, 1.0), reach = widening * width / 2;
  const auto place = [=](const Expr& output, const Expr& tap) {
    return maximum(trunc(s.centre(output) - reach + 0.5), 0) + tap;
  };
  return {s.inputs,
          s.outputs,
          static_cast<int64_t>(std::ceil(reach)) * 2 + 1,
          [=](const Expr& output, const Expr& tap) { return s.inside(place(output, tap)); },
          [=](const Expr& output, const Expr& tap) {
            const Expr at = place(output, tap), distance = (at - s.centre(output) + 0.5) / widening;
            return select(at < s.inputs, width == 2 ? triangle(distance) : cubic(distance, -0.5),
                          0);
          },
          /*normalises=*/true};
}

using Method = Taps (*)(Stretch);

// `settings` are the arguments that end with the scales, perhaps after `align_corners`.
AllTaps stretches(Method method, T data, IntArrayRef input, IntArrayRef output, Arguments settings,
                  std::size_t axes) {
  TORCH_CHECK(input.size() == axes + 2 && output.size() == axes && input[1] != 0,
              "Expected an input of ", axes + 2,
              " dimensions with channels, and an output_size of ", axes, ", but got ", input,
              " and ", output);
  const bool aligns = settings.size() > axes && settings[0].toBool();
  AllTaps all;
  for (std::size_t i = 0; i < axes; ++i) {
    const int64_t inputs = input[2 + i], outputs = output[i];
    TORCH_CHECK(inputs > 0 && outputs > 0,
                "Input and output sizes should be greater than 0, but got ", input, " and ",
                output);
    const double factor = settings[settings.size() - axes + i].toOptional<double>().value_or(0);
    double scale =
        factor > 0 ? 1 / factor : static_cast<double>(inputs) / static_cast<double>(outputs);
    if (aligns) {
      scale = outputs > 1 ? static_cast<double>(inputs - 1) / static_cast<double>(outputs - 1) : 0;
    }
    all.push_back(method({inputs, outputs, scale, aligns, wide_dtype(data)}));
  }
  return all;
}

void define_upsampling(const std::string& name, Method method, std::size_t axes) {
  define_body(name, [=](Arguments given, T, Results& results) {
    T x = given[0].toTensor();
    results = {
        resample(x, stretches(method, x, x.sizes(), given[1].toDimVector(), given.slice(2), axes))};
  });
  define_body(name + "_backward", [=](Arguments given, T, Results& results) {
    T grad = given[0].toTensor();
    results = {resample_backward(grad, stretches(method, grad, given[2].toDimVector(),
                                                 given[1].toDimVector(), given.slice(3), axes))};
  });
}

AllTaps padding_taps(T x, const Ints& padding, std::size_t axes, bool reflects) {
  require_positions(x, axes);
  TORCH_CHECK(padding.size() == 2 * axes, "padding size is expected to be ", 2 * axes);
  AllTaps all;
  for (std::size_t i = axes; i-- > 0;) {
    const int64_t inputs = x.size(-1 - static_cast<int64_t>(i)), last = inputs - 1;
    const int64_t before = padding[2 * i], after = padding[2 * i + 1];
    TORCH_CHECK(
        !reflects || std::max(before, after) < inputs, "Padding size should be less than the ",
        "corresponding input dimension, but got: padding ", padding, " for input ", x.sizes());
    TORCH_CHECK(inputs + before + after >= 1, "input ", x.sizes(), " is too small for padding ",
                padding);
    all.push_back({inputs, inputs + before + after, 1, [=](const Expr& output, const Expr&) {
                     return reflects ? last - abs(last - abs(output - before))
                                     : clamped(output - before, 0, last);
                   }});
  }
  return all;
}

void define_padding(std::size_t axes, bool reflects) {
  const std::string name = c10::str(reflects ? "reflection" : "replication", "_pad", axes, "d");
  define_body(name, [=](Arguments given, T, Results& results) {
    T x = given[0].toTensor();
    results = {resample(x, padding_taps(x, given[1].toDimVector(), axes, reflects))};
  });
  define_body(name + "_backward", [=](Arguments given, T, Results& results) {
    results = {resample_backward(
        given[0].toTensor(),
        padding_taps(given[1].toTensor(), given[2].toDimVector(), axes, reflects))};
  });
}

KERNELS {
  for (std::size_t axes = 1; axes <= 3; ++axes) {
    define_upsampling(c10::str("upsample_nearest", axes, "d"), nearest, axes);
    define_upsampling(c10::str("_upsample_nearest_exact", axes, "d"), nearest_exact, axes);
    define_padding(axes, true);
    define_padding(axes, false);
  }
  define_upsampling("upsample_linear1d", linear, 1);
  define_upsampling("upsample_bilinear2d", linear, 2);
  define_upsampling("upsample_trilinear3d", linear, 3);
  define_upsampling("upsample_bicubic2d", bicubic, 2);
  define_upsampling("_upsample_bilinear2d_aa", antialiased<2>, 2);
  define_upsampling("_upsample_bicubic2d_aa", antialiased<4>, 2);
}

}  // namespace
}  // namespace torch_tenon
