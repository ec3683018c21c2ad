// Average and max pooling, with fixed windows and adaptive ones.
#include <ATen/native/Pool.h>
#include <ATen/ops/constant_pad_nd.h>

#include "kernels/folds.hpp"
#include "kernels/taps.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;

struct Window {
  int64_t inputs, outputs, size, stride, padding, dilation;

  Expr start(const Expr& output) const { return output * stride - padding; }
};

std::vector<Window> windows_over(T x, std::size_t axes, const Ints& sizes, const Ints& strides,
                                 const Ints& paddings, const Ints& dilations, bool ceil_mode) {
  require_positions(x, axes);
  std::vector<Window> windows;
  for (std::size_t i = 0; i < axes; ++i) {
    const auto of = [&](const Ints& all) {
      TORCH_CHECK(all.size() == 1 || all.size() == axes, "the kernel_size, stride, padding and ",
                  "dilation of pooling must each be a single int, or ", axes, " ints");
      return all[all.size() == 1 ? 0 : i];
    };
    Window w{x.size(static_cast<int64_t>(i - axes)),
             0,
             of(sizes),
             of(strides.empty() ? sizes : strides),
             of(paddings),
             of(dilations)};
    TORCH_CHECK(w.size > 0 && w.stride > 0 && w.dilation > 0,
                "kernel size, stride and dilation should be greater than zero");
    TORCH_CHECK(w.padding <= w.size / 2, "pad should be at most half of the kernel size");
    w.outputs = at::native::pooling_output_shape(w.inputs, w.size, w.padding, w.stride, w.dilation,
                                                 ceil_mode);
    TORCH_CHECK(w.outputs >= 1, "Given input size: ", x.sizes(), ". Output size is too small");
    windows.push_back(w);
  }
  return windows;
}

// From the arguments that begin with the input.
AllTaps average_taps(Arguments given, std::size_t axes) {
  T x = given[0].toTensor();
  const bool counts_padding = given[5].toBool();
  const std::optional<int64_t> divisor = given[6].toOptional<int64_t>();
  TORCH_CHECK(divisor != 0, "divisor must be not zero");
  AllTaps all;
  for (const Window& w : windows_over(x, axes, given[1].toDimVector(), given[2].toDimVector(),
                                      given[3].toDimVector(), {1}, given[4].toBool())) {
    TORCH_CHECK(axes < 3 || w.inputs >= w.size, "input image smaller than kernel size");
    const auto weight = [=, dtype = wide_dtype(x), is_first = all.empty()](const Expr& output,
                                                                           const Expr& tap) {
      const Expr start = w.start(output), margin = counts_padding ? w.padding : 0;
      const Expr count = minimum(start + w.size, w.inputs + margin) - maximum(start, -margin);
      const Expr inside = cast((start + tap >= 0) & (start + tap < w.inputs), dtype);
      return inside / (divisor ? Expr(is_first ? *divisor : 1) : count);
    };
    const auto place = [=](const Expr& output, const Expr& tap) {
      return clamped(w.start(output) + tap, 0, w.inputs - 1);
    };
    all.push_back({w.inputs, w.outputs, w.size, place, weight});
  }
  return all;
}

// A tap in the padding stands for the window's nearest element.
Taps maximum_taps(const Window& w) {
  return {w.inputs, w.outputs, w.size, [=](const Expr& output, const Expr& tap) {
            const Expr start = w.start(output);
            if (w.dilation == 1) return clamped(start + tap, 0, w.inputs - 1);
            const Expr first = -floor_divide(start, w.dilation);
            const Expr last = floor_divide(w.inputs - 1 - start, w.dilation);
            return clamped(start + clamped(tap, first, last) * w.dilation, 0, w.inputs - 1);
          }};
}

AllTaps adaptive_taps(T x, IntArrayRef sizes, std::size_t axes) {
  require_positions(x, axes);
  TORCH_CHECK(sizes.size() == axes, "output_size must be ", axes, " ints");
  AllTaps all;
  for (std::size_t i = 0; i < axes; ++i) {
    const int64_t inputs = x.size(static_cast<int64_t>(i - axes)), outputs = sizes[i];
    TORCH_CHECK(outputs >= 0,
                "elements of output_size must be greater than or equal to 0 but received ", sizes);
    const int64_t parts = std::max<int64_t>(outputs, 1);
    const auto start = [=](const Expr& output) { return floor_divide(output * inputs, parts); };
    const auto end = [=](const Expr& output) {
      return floor_divide((output + 1) * inputs + (parts - 1), parts);
    };
    all.push_back({inputs, outputs, inputs / parts + (inputs % parts == 0 ? 0 : 2),
                   [=](const Expr& output, const Expr& tap) {
                     return minimum(start(output) + tap, end(output) - 1);
                   },
                   [=, dtype = wide_dtype(x)](const Expr& output, const Expr& tap) {
                     return cast(start(output) + tap < end(output), dtype);
                   },
                   /*normalises=*/true});
  }
  return all;
}

// The largest of each window, and its place among the input's positions. In `x`, each axis of
// positions has become two: [outputs, count].
Pair largest_among(T input, const View& x, const AllTaps& all) {
  const int first = static_cast<int>(input.dim() - std::ssize(all));
  Ints sizes(input.sizes().slice(0, first));
  tenon::Shape windows;
  for (const Taps& taps : all) {
    windows.push_back(first + 2 * std::ssize(windows) + 1);
    sizes.push_back(taps.outputs);
  }
  tenon::Shape kept = x.shape();
  for (const int64_t axis : windows) kept[axis] = 1;
  const Tensor values = new_tensor(sizes, input.scalar_type(), input.suggest_memory_format());
  const Tensor places = new_tensor(sizes, at::kLong, input.suggest_memory_format());
  if (values.numel() == 0) return {values, places};
  const View winners = tenon::empty(stream(), shape_of(sizes), DType::i32);
  pick(x, windows, true, view(values).view(kept), winners.view(kept));
  Expr place = 0, rest = winners;
  int64_t stride = 1;
  for (int i = static_cast<int>(all.size()); i-- > 0; stride *= all[i].inputs) {
    place = place + all[i].place(index(first + i), i == 0 ? rest : rest % all[i].count) * stride;
    rest = floor_divide(rest, all[i].count);
  }
  return {values, assign(places, place)};
}

Pair largest_tapped(T input, const AllTaps& all) {
  View x = view(input);
  int axis = x.rank() - static_cast<int>(all.size());
  for (const Taps& taps : all) x = tapped(x, std::exchange(axis, axis + 2), taps);
  return largest_among(input, x, all);
}

Scalar lowest_of(T x) {
  if (x.is_floating_point()) return -std::numeric_limits<double>::infinity();
  return x.is_signed() ? std::numeric_limits<int64_t>::min() >> (64 - 8 * x.itemsize()) : 0;
}

// Fixed windows are a view of the input, once it is padded with a value that beats none.
Pair largest_in_windows(T input, const std::vector<Window>& windows) {
  Ints margins;
  for (const Window& w : windows) {
    const int64_t end = (w.outputs - 1) * w.stride + (w.size - 1) * w.dilation + 1 - w.padding;
    margins.insert(margins.begin(), {w.padding, std::max<int64_t>(end - w.inputs, 0)});
  }
  const bool pads = std::ranges::any_of(margins, [](int64_t margin) { return margin > 0; });
  const View x = view(pads ? at::constant_pad_nd(input, margins, lowest_of(input)) : input);
  tenon::Shape shape, strides;
  AllTaps all;
  const auto add_axis = [&](int64_t extent, int64_t step, int axis) {
    shape.push_back(extent);
    strides.push_back(extent > 1 ? step * x.strides()[axis] : 0);
  };
  const int first = x.rank() - static_cast<int>(windows.size());
  for (int axis = 0; axis < first; ++axis) add_axis(x.extent(axis), 1, axis);
  for (int axis = first; axis < x.rank(); ++axis) {
    const Window& w = windows[axis - first];
    add_axis(w.outputs, w.stride, axis);
    add_axis(w.size, w.dilation, axis);
    all.push_back(maximum_taps(w));
  }
  return largest_among(input, x.as_strided(shape, strides, x.storage_offset()), all);
}

Tensor largest_backward(T grad, T input, T places, std::size_t axes) {
  const int64_t first = input.dim() - static_cast<int64_t>(axes);
  const Tensor sums = input.new_zeros(input.sizes());
  sums.flatten(first).scatter_add_(-1, places.flatten(first), grad.flatten(first));
  return sums.contiguous(input.suggest_memory_format());
}

void define_pools(std::size_t axes) {
  const std::string kind = c10::str("_pool", axes, "d");
  define_body("avg" + kind, [=](Arguments given, T, Results& results) {
    results = {resample(given[0].toTensor(), average_taps(given, axes))};
  });
  define_body("avg" + kind + "_backward", [=](Arguments given, T, Results& results) {
    results = {resample_backward(given[0].toTensor(), average_taps(given.slice(1), axes))};
  });
  define_body("_adaptive_avg" + kind, [=](Arguments given, T, Results& results) {
    T x = given[0].toTensor();
    results = {resample(x, adaptive_taps(x, given[1].toDimVector(), axes))};
  });
  define_body("_adaptive_avg" + kind + "_backward", [=](Arguments given, T, Results& results) {
    T grad = given[0].toTensor();
    const IntArrayRef sizes = grad.sizes().slice(grad.dim() - axes);
    results = {resample_backward(grad, adaptive_taps(given[1].toTensor(), sizes, axes))};
  });
  define_body("max" + kind + "_with_indices", [=](Arguments given, T, Results& results) {
    T x = given[0].toTensor();
    pack(results, largest_in_windows(x, windows_over(x, axes, given[1].toDimVector(),
                                                     given[2].toDimVector(), given[3].toDimVector(),
                                                     given[4].toDimVector(), given[5].toBool())));
  });
  define_body("adaptive_max" + kind, [=](Arguments given, T, Results& results) {
    T x = given[0].toTensor();
    pack(results, largest_tapped(x, adaptive_taps(x, given[1].toDimVector(), axes)));
  });
  define_body({"max" + kind + "_with_indices_backward", "adaptive_max" + kind + "_backward",
               "fractional_max" + kind + "_backward"},
              [=](Arguments given, T, Results& results) {
                results = {largest_backward(given[0].toTensor(), given[1].toTensor(),
                                            given.back().toTensor(), axes)};
              });
}

KERNELS {
  define_pools(2);
  define_pools(3);
}

}  // namespace
}  // namespace torch_tenon
