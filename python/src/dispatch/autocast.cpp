#include "dispatch/autocast.hpp"

#include <ATen/autocast_mode.h>

#include <span>

#include "runtime/devices.hpp"

namespace torch_tenon {
namespace {

constexpr c10::DispatchKey key = c10::DispatchKey::AutocastPrivateUse1;

enum class Policy : std::uint8_t { lower, f32, f32_unless_told, widest };

bool is_eligible(const c10::IValue& argument) {
  return argument.isTensor() && at::autocast::is_eligible(argument.toTensor(), device_type);
}

void cast_to(at::ScalarType type, c10::IValue& argument) {
  if (is_eligible(argument)) {
    argument = at::autocast::cached_cast(type, argument.toTensor(), device_type);
  } else if (argument.isTensorList()) {
    argument =
        at::autocast::cached_cast(type, at::TensorList(argument.toTensorVector()), device_type);
  }
}

template <Policy policy>
void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(key);
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  if constexpr (policy == Policy::f32_unless_told) {
    c10::IValue& dtype = arguments[op.schema().argumentIndexWithName("dtype").value()];
    if (dtype.isNone() && is_eligible(arguments[0])) dtype = at::kFloat;
  } else {
    at::ScalarType type =
        policy == Policy::f32 ? at::kFloat : at::autocast::get_autocast_dtype(device_type);
    for (const c10::IValue& argument : arguments) {
      if (policy == Policy::widest && is_eligible(argument)) {
        type = c10::promoteTypes(type, argument.toTensor().scalar_type());
      }
    }
    for (c10::IValue& argument : arguments) cast_to(type, argument);
  }
  op.callBoxed(stack);
}

template <Policy policy>
void add(torch::Library& library, std::string name) {
  if (const std::size_t comma = name.find(", "); comma != std::string::npos) {
    name.replace(comma, 2, ".");
  }
  library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run<policy>>());
}

}  // namespace

void register_autocast() {
  static auto& others = *new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__);
  others.fallback(torch::CppFunction::makeFallthrough());
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
#define LOWER(...) add<Policy::lower>(aten, #__VA_ARGS__);
#define F32(...) add<Policy::f32>(aten, #__VA_ARGS__);
#define F32_UNLESS_TOLD(...) add<Policy::f32_unless_told>(aten, #__VA_ARGS__);
#define NORM(function, name, ...) add<Policy::f32>(aten, name);
#define WIDEST(...) add<Policy::widest>(aten, #__VA_ARGS__);
  AT_FORALL_LOWER_PRECISION_FP(LOWER)
  AT_FORALL_FP32(F32)
  AT_FORALL_FP32_SET_OPT_DTYPE(F32_UNLESS_TOLD)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(NORM)
  AT_FORALL_PROMOTE(WIDEST)
  // CUDA refuses this one, which is unsafe in 16 bits. The CPU widens it.
  F32(binary_cross_entropy)
}

}  // namespace torch_tenon
