// Running an operator with PyTorch's CPU kernel, on copies of its tensors.
#pragma once

#include <ATen/core/stack.h>

#include <string_view>

namespace c10 {
class OperatorHandle;
}

namespace torch_tenon {

// The device of the first tensor that is on Tenon, or else the current one.
c10::DeviceIndex device_among(c10::ArrayRef<c10::IValue> arguments);

// It is counted and logged, or refused, as the core's own fallbacks are.
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack, std::string_view reason);
// The same for another overload than the one that was called, such as "convolution".
torch::jit::Stack run_on_cpu(const char* name, torch::jit::Stack arguments,
                             std::string_view reason);

// Makes that the fate of every operator that has no kernel.
void register_fallback();

// While it lives, PyTorch does not warn of kernels that are registered over its own.
class Overriding : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace torch_tenon
