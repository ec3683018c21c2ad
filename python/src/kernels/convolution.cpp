// Convolutions, which PyTorch has checked and given two or three axes of positions.
#include <ATen/native/ConvUtils.h>

#include <tenon/convolution.hpp>

#include "dispatch/fallback.hpp"
#include "dispatch/registry.hpp"
#include "kernels/precision.hpp"

namespace torch_tenon {
namespace {

using T = const Tensor&;

struct Geometry {
  // From the arguments that begin with `stride`.
  explicit Geometry(Arguments given)
      : stride(given[0].toDimVector()),
        padding(given[1].toDimVector()),
        dilation(given[2].toDimVector()),
        is_transposed(given[3].toBool()),
        output_padding(given[4].toDimVector()),
        groups(given[5].toInt()) {
    options.stride(shape_of(stride)).padding(shape_of(padding)).dilation(shape_of(dilation));
    options.groups(groups).rounding(allowed_rounding());
  }

  // Why Tenon's operators cannot do it, or nothing.
  std::string_view obstacle(T x) const {
    if (!x.is_floating_point() || !is_real(x.scalar_type())) return "it is not given floats";
    for (std::size_t i = 0; is_transposed && i < stride.size(); ++i) {
      if (output_padding[i] >= stride[i]) return "its output_padding is not below its stride";
    }
    return {};
  }

  Ints stride, padding, dilation;
  bool is_transposed;
  Ints output_padding;
  int64_t groups;
  ops::ConvolutionOptions options;
};

at::MemoryFormat format_for(T x, T weight) {
  const at::MemoryFormat format = x.suggest_memory_format();
  return format != at::MemoryFormat::Contiguous ? format : weight.suggest_memory_format();
}

void forward(Arguments given, T, Results& results) {
  const Tensor x = given[0].toTensor(), weight = given[1].toTensor(),
               bias = unpack<Tensor>(given[2]);
  Geometry g(given.slice(3));
  TORCH_CHECK(x.dtype() == weight.dtype() && (!bias.defined() || bias.dtype() == x.dtype()),
              "Input type (", x.dtype(), ") and the types of weight and bias should be the same");
  if (const std::string_view obstacle = g.obstacle(x); !obstacle.empty()) {
    results = {run_on_cpu("convolution", given.vec(), obstacle)[0]};
    return;
  }
  const std::vector<int64_t> sizes =
      g.is_transposed
          ? at::native::conv_input_size(x.sizes(), weight.sizes(), g.padding, g.output_padding,
                                        g.stride, g.dilation, g.groups)
          : at::native::conv_output_size(x.sizes(), weight.sizes(), g.padding, g.stride,
                                         g.dilation);
  const Tensor out = new_tensor(sizes, x.scalar_type(), format_for(x, weight));
  if (g.is_transposed) g.options.output_padding(shape_of(g.output_padding));
  (g.is_transposed ? ops::transposed_convolution : ops::convolution)(
      stream(), view(x), view(weight), view(bias), g.options, view(out));
  results = {out};
}

void backward(Arguments given, T, Results& results) {
  T grad = given[0].toTensor(), x = given[1].toTensor(), weight = given[2].toTensor();
  const Geometry g(given.slice(3));
  if (const std::string_view obstacle = g.obstacle(x); !obstacle.empty()) {
    torch::jit::Stack arguments = given.vec();
    arguments.insert(arguments.begin() + 3, std::vector{grad.size(1)});
    for (c10::IValue& each : run_on_cpu("convolution_backward", arguments, obstacle)) {
      results.push_back(std::move(each));
    }
    return;
  }
  const c10::List<bool> wanted = given.back().toBoolList();
  const View grads = view(grad), inputs = view(x), weights = view(weight);
  Tensor grad_x, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_x = new_tensor(x.sizes(), x.scalar_type(), format_for(x, weight));
    g.is_transposed ? ops::convolution(stream(), grads, weights, {}, g.options, view(grad_x))
                    : ops::convolution_backward_input(stream(), grads, weights, inputs.shape(),
                                                      g.options, view(grad_x));
  }
  if (wanted[1]) {
    grad_weight = new_like(weight, weight.scalar_type());
    ops::convolution_backward_weight(stream(), g.is_transposed ? grads : inputs,
                                     g.is_transposed ? inputs : grads, weights.shape(), g.options,
                                     view(grad_weight));
  }
  if (wanted[2]) {
    Ints others{0};
    for (int64_t axis = 2; axis < grad.dim(); ++axis) others.push_back(axis);
    grad_bias = grad.sum(IntArrayRef(others));
  }
  results = {grad_x, grad_weight, grad_bias};
}

KERNELS {
  define_body("convolution_overrideable", forward);
  define_body("convolution_backward_overrideable", backward);
}

}  // namespace
}  // namespace torch_tenon
