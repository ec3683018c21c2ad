// Tenon's operators that PyTorch has no name for: a plugin's own, and the fused head.
#include <ATen/ops/from_blob.h>
#include <pybind11/functional.h>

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

// The ranks, this one's first class, and the number of classes.
using Split = std::tuple<tenon::Communicator, int64_t, int64_t>;
using Bytes = std::span<std::byte>;

// Each function is given a tensor of the CPU, to work on in place.
tenon::Communicator ranks_over(int rank, int size,
                               const std::function<void(Tensor, int)>& all_reduce,
                               const std::function<void(Tensor)>& all_gather,
                               const std::function<void(Tensor, int)>& broadcast) {
  const auto over = [](Bytes bytes, DType dtype) {
    const ScalarType type = scalar_type_of(dtype);
    return at::from_blob(bytes.data(), static_cast<int64_t>(bytes.size() / c10::elementSize(type)),
                         type);
  };
  tenon::Transport transport(rank, size, current_device());
  transport.on_all_reduce([=](Bytes bytes, DType dtype, tenon::ReduceOp op) {
    all_reduce(over(bytes, dtype), static_cast<int>(op));
  });
  transport.on_all_gather([=](Bytes bytes) { all_gather(over(bytes, DType::u8)); });
  transport.on_broadcast([=](Bytes bytes, int root) { broadcast(over(bytes, DType::u8), root); });
  return tenon::Communicator(transport);
}

// The loss; and with `grad_loss`, the gradients for `hidden`, `weight` and `bias`.
std::vector<MaybeTensor> fused_head(const Tensor& hidden, const Tensor& weight,
                                    const MaybeTensor& bias, const Tensor& labels,
                                    std::int32_t ignore_index, int reduction,
                                    const MaybeTensor& grad_loss,
                                    const std::optional<Split>& split) {
  tenon::HeadOptions options;
  options.ignore_index(ignore_index).reduction(static_cast<ops::LossReduction>(reduction));
  options.rounding(hidden.element_size() == 2 ? ops::Rounding::to_weights : allowed_rounding());
  if (split)
    options.split_vocabulary(std::get<0>(*split), std::get<1>(*split), std::get<2>(*split));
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
  py::class_<tenon::Communicator>(module, "Ranks").def(py::init(&ranks_over));
  module.def("fused_head", fused_head, WithoutGil());
}

}  // namespace torch_tenon
