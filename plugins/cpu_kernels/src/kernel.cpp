#include "cpu_kernels/kernels.hpp"
#include "map_routine.hpp"
#include "operators.hpp"
#include "tenon/hal/operators.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::cpu {
namespace {

// An operator that is not listed runs as its lowering.
constexpr Implementation implementations[]{
    {"map", map, prepare_map},
    {"fill", map, prepare_fill},
    {"copy", map, prepare_copy},
    {"gather", gather},
    {"scatter", scatter},
    {"sample", sample},
    {"binary", map, prepare_binary},
    {"unary", map, prepare_unary},
    {"reduce", reduce},
    {"argmax", argmax},
    {"fold", fold},
    {"take", take},
    {"put", put},
    {"sort", sort},
    {"scan", scan},
    {"matmul", matmul, prepare_matmul},
    {"matmul", matmul_v2, prepare_matmul, nullptr, 2},
    {"convolution", convolution, prepare_convolution},
    {"convolution_backward_input", convolution_backward_input, prepare_convolution},
    {"convolution_backward_weight", convolution_backward_weight, prepare_convolution},
    {"conv1d", conv1d, prepare_convolution},
    {"layer_norm", layer_norm},
    {"rms_norm", rms_norm},
    {"group_norm", group_norm},
    {"softmax", softmax},
    {"attention", attention},
    {"attention", attention_v2, prepare_attention, nullptr, 2},
    {"gelu_backward", gelu_backward},
    {"layer_norm_backward", layer_norm_backward},
    {"attention_backward", attention_backward},
    {"attention_backward", attention_backward_v2, prepare_attention, nullptr, 2},
    {"cross_entropy_rows", cross_entropy_rows},
    {"cross_entropy_backward", cross_entropy_backward},
    {"ctc_loss", ctc_loss, nullptr, ctc_workspace_bytes},
    {"adamw", adamw},
    {"unscale", unscale},
};

// Declines operands that the schema does not allow. Returns whether all are contiguous.
bool check_operands(const hal::Schema& schema, const tenon_signature& signature) {
  if (signature.operand_count != schema.operands.size()) {
    hal::decline("the operator has " + std::to_string(schema.operands.size()) + " operands");
  }
  bool plain = true;
  for (std::size_t i = 0; i < schema.operands.size(); ++i) {
    const tenon_operand_type* operand = signature.operands[i];
    if (operand == nullptr) continue;
    const std::string name(schema.operands[i].name);
    if (!hal::contains(schema.operands[i].dtypes, operand->dtype)) {
      hal::decline(name + " is " + std::string(hal::facts_of(operand->dtype).name));
    }
    hal::require_known_layout(*operand);
    if (operand->rank > max_rank) {
      hal::decline(name + " has more than " + std::to_string(max_rank) + " dimensions");
    }
    plain = plain && operand->layout == TENON_LAYOUT_CONTIGUOUS;
  }
  return plain;
}

Kernel::Flat flat_form(const Routine& routine) {
  const std::span inputs = std::span(routine.ports).first(routine.read_ports);
  if (routine.steps.size() != 1 || routine.steps[0].sources[2] != 0) return {};
  const auto operand_of = [&](Routine::Id source) {
    const auto port = std::ranges::find(inputs, source, &Routine::Port::value);
    return port != inputs.end() ? port->operand : -1;
  };
  const auto& [function, sources, result] = routine.steps[0];
  const int a = operand_of(sources[0]), b = sources[1] != 0 ? operand_of(sources[1]) : a;
  if (a < 0 || b < 0) return {};
  return {function, a, b, routine.ports.back().operand, 32768 / routine.cost};
}

}  // namespace

Kernel::Kernel(const tenon_signature& signature)
    : implementation_(std::ranges::find_if(implementations, [&](const Implementation& each) {
        return each.name == signature.name && each.version == signature.version;
      })) {
  if (implementation_ == std::end(implementations)) {
    hal::decline("there is no kernel for version " + std::to_string(signature.version) + " of '" +
                 signature.name + "'");
  }
  const hal::Schema* schema = hal::find_schema(signature.name, signature.version);
  const bool plain = check_operands(*schema, signature);
  for (std::size_t i = 0; i < schema->attributes.size(); ++i) {
    const hal::AttributeSchema& attribute = schema->attributes[i];
    attributes_.push_back(hal::attribute(signature, attribute.name));
    if (attributes_[i] < attribute.least || attributes_[i] > attribute.most) {
      hal::decline(std::string(attribute.name) + " cannot be " + std::to_string(attributes_[i]));
    }
  }
  if (implementation_->prepare != nullptr) {
    prepared_ = implementation_->prepare(signature, attributes_);
  }
  if (plain && implementation_->run == map) {
    flat_ = flat_form(*static_cast<const Routine*>(prepared_.get()));
  }
}

std::uint32_t Kernel::flags() const {
  return TENON_KERNEL_GRAPH_SAFE |
         (implementation_->workspace_bytes != nullptr ? TENON_KERNEL_NEEDS_WORKSPACE : 0);
}

std::uint64_t Kernel::workspace_bytes(const tenon_launch& launch) const {
  return implementation_->workspace_bytes != nullptr ? implementation_->workspace_bytes(launch) : 0;
}

Call::Call(const Kernel& kernel, const tenon_launch& launch, AddressOf address_of)
    : storage_(std::make_shared<std::int64_t[]>(packed_bytes(launch) / sizeof(std::int64_t))) {
  pack(storage_.get(), kernel, launch, address_of);
}

// The Arguments come first; then the operands, the scalars, and each shape with its strides.
std::size_t Call::packed_bytes(const tenon_launch& launch) {
  std::size_t bytes = sizeof(Arguments) + launch.operand_count * sizeof(Operand) +
                      launch.scalar_count * sizeof(tenon_scalar);
  for (int i = 0; i < launch.operand_count; ++i) {
    if (const tenon_tensor* tensor = launch.operands[i]) bytes += tensor->rank * sizeof(Index) * 2;
  }
  return bytes;
}

void Call::pack(void* place, const Kernel& kernel, const tenon_launch& launch,
                AddressOf address_of) {
  const auto resolve = [=](tenon_buffer* buffer, std::uint64_t offset) {
    return buffer != nullptr ? address_of(buffer) + offset : nullptr;
  };
  auto* const operands = reinterpret_cast<Operand*>(static_cast<Arguments*>(place) + 1);
  auto* const scalars = reinterpret_cast<tenon_scalar*>(operands + launch.operand_count);
  auto* numbers =
      reinterpret_cast<Index*>(std::copy_n(launch.scalars, launch.scalar_count, scalars));
  for (int i = 0; i < launch.operand_count; ++i) {
    Operand& operand = *new (operands + i) Operand{};
    const tenon_tensor* tensor = launch.operands[i];
    if (tensor == nullptr) continue;
    const auto rank = static_cast<int>(tensor->rank);
    operand = {resolve(tensor->buffer, tensor->allocation_offset + tensor->view_offset),
               tensor->dtype, rank, numbers, numbers + rank};
    for (int axis = 0; axis < rank; ++axis) {
      numbers[axis] = tensor->shape[axis];
      // An empty operand has no address to step from.
      numbers[rank + axis] = tensor->buffer != nullptr ? tensor->strides[axis] : 0;
    }
    numbers += 2 * rank;
  }
  new (place) Arguments{
      kernel.implementation_->run,
      kernel.attributes_.data(),
      kernel.prepared_.get(),
      operands,
      scalars,
      resolve(launch.workspace, launch.workspace_offset),
      reinterpret_cast<tenon_bad_data*>(resolve(launch.bad_data, launch.bad_data_offset))};
}

void Call::run_packed(const void* place) {
  const Arguments& arguments = *static_cast<const Arguments*>(place);
  arguments.run(arguments);
}

}  // namespace tenon::cpu
