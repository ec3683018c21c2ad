#include "dispatch/fallback.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/native/CPUFallback.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <list>
#include <tenon/host_step.hpp>

#include "dispatch/operands.hpp"
#include "dispatch/outermost.hpp"
#include "runtime/errors.hpp"
#include "runtime/generator.hpp"

namespace torch_tenon {
namespace {

// The CPU draws from a generator that is seeded by the device's.
void replace_generator(c10::IValue& argument) {
  const RandomState draw =
      take_counts(generator_or_default(argument.toOptional<at::Generator>()), 1);
  argument = at::detail::createCPUGenerator(c10::get_hash(draw.seed, draw.counter));
}

std::string shapes_of(std::span<const c10::IValue> arguments) {
  std::string text;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const Tensor& tensor = argument.toTensor();
    text += c10::str(text.empty() ? "" : " ", c10::getDtypeNames(tensor.scalar_type()).first, "[",
                     c10::Join(",", tensor.sizes()), "]");
  }
  return text;
}

void without_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const OnDevice on(device_among(torch::jit::last(*stack, op.schema().arguments().size())));
  run_on_cpu(op, stack, "Tenon's PyTorch backend has none for any device");
}

void refuse_layout(const c10::OperatorHandle& op, torch::jit::Stack*) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.operator_name(),
                              ": Tenon has no sparse, nested or quantised ",
                              "tensors; keep those on the CPU, and give embeddings sparse=False");
}

template <void (*kernel)(const c10::OperatorHandle&, torch::jit::Stack*)>
void fall_back_to(c10::DispatchKey key) {
  static auto& libraries = *new std::list<torch::Library>;
  libraries.emplace_back(torch::Library::IMPL, "_", key, __FILE__, __LINE__)
      .fallback(torch::CppFunction::makeFromBoxedFunction<kernel>());
}

}  // namespace

c10::DeviceIndex device_among(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      const Tensor& tensor = argument.toTensor();
      if (tensor.is_privateuseone()) return tensor.device().index();
    } else if (argument.isDevice()) {
      return argument.toDevice().index();
    } else if (argument.isTensorList() && !argument.toListRef().empty()) {
      return device_among(argument.toListRef());
    }
  }
  return current_device();
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack, std::string_view reason) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const std::span arguments = std::span(*stack).last(parameters.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (parameters[i].name() == "generator") replace_generator(arguments[i]);
    if (!arguments[i].isTensor()) continue;
    const Tensor& tensor = arguments[i].toTensor();
    if (tensor.defined() && (tensor.dim() > 0 || !tensor.is_cpu())) require_here(tensor);
  }
  const auto work = [&] { at::native::cpu_fallback(op, stack, /*error_on_views=*/true); };
  const std::string shapes = tenon::trace::recording() ? shapes_of(arguments) : "";
  translating([&] {
    as_operator(op.schema().name(), [&] {
      tenon::host_fallback(stream(), c10::toString(op.operator_name()), reason, work, shapes);
    });
  });
}

torch::jit::Stack run_on_cpu(const char* name, torch::jit::Stack arguments,
                             std::string_view reason) {
  const std::string qualified = c10::str("aten::", name);
  run_on_cpu(c10::Dispatcher::singleton().findSchemaOrThrow(qualified.c_str(), ""), &arguments,
             reason);
  return arguments;
}

void register_fallback() {
  using enum c10::DispatchKey;
  fall_back_to<without_kernel>(PrivateUse1);
  for (const auto key :
       {SparsePrivateUse1, SparseCsrPrivateUse1, NestedTensorPrivateUse1, QuantizedPrivateUse1}) {
    fall_back_to<refuse_layout>(key);
  }
}

}  // namespace torch_tenon
