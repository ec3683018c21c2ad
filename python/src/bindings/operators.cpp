// Tenon's operators that PyTorch has no name for: a plugin's own, and the fused head.
#include <tenon/call.hpp>
#include <tenon/fused_head.hpp>

#include "bindings/bindings.hpp"
#include "dispatch/operands.hpp"
#include "kernels/precision.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;
using MaybeTensor = std::optional<Tensor>;

void call(const std::string& name, const std::vector<MaybeTensor>& operands,
          const tenon::Attributes& attributes, const std::vector<tenon::Scalar>& scalars) {
  std::vector<View> views;
  for (const MaybeTensor& each : operands) views.push_back(each ? bits(*each) : View{});
  tenon::call(stream(), name, views, attributes, scalars);
}

// The loss; and with `grad_loss`, the gradients for `hidden`, `weight` and `bias`.
std::vector<MaybeTensor> fused_head(const Tensor& hidden, const Tensor& weight,
                                    const MaybeTensor& bias, const Tensor& labels,
                                    std::int32_t ignore_index, int reduction,
                                    const MaybeTensor& grad_loss) {
  tenon::HeadOptions options;
  options.ignore_index(ignore_index).reduction(static_cast<ops::LossReduction>(reduction));
  options.rounding(hidden.element_size() == 2 ? ops::Rounding::to_weights : allowed_rounding());
  if (bias) options.bias(view(*bias));
  const View x = view(hidden), w = view(weight), y = view(labels);
  if (!grad_loss) return {wrap(tenon::fused_head(stream(), x, w, y, options).loss())};
  const tenon::HeadResult result =
      tenon::fused_head_backward(stream(), x, w, y, options, view(*grad_loss));
  const auto given = [](const View& each) {
    return each ? MaybeTensor(wrap(tenon::contiguous(stream(), each))) : std::nullopt;
  };
  return {given(result.loss()), given(result.grad_hidden()), given(result.grad_weight()),
          given(result.grad_bias())};
}

}  // namespace

void bind_operators(py::module_& module) {
  module.def("call", call, WithoutGil());
  module.def("fused_head", fused_head, WithoutGil());
}

}  // namespace torch_tenon
