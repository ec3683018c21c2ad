#include "dispatch/pointwise.hpp"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>

namespace torch_tenon {
namespace {

bool takes(Rule rule, ScalarType type) {
  switch (rule) {
    case Rule::numbers:
      return type != at::kBool;
    case Rule::floats:
      return at::isFloatingType(type);
    case Rule::integers:
      return !at::isFloatingType(type);
    default:
      return true;
  }
}

// Numbers keep their digits beside 16-bit floats, as they do in PyTorch.
Expr promoted(const Scalar& number, ScalarType type) {
  if (type == at::kDouble) return value(number, type);
  if (at::isFloatingType(type)) return number.toDouble();
  return type == at::kBool ? Expr(number.toBool()) : value(number);
}

// An integer that meets a narrower type wraps into it.
Expr wrapped(const Scalar& number, ScalarType type) {
  if (!at::isIntegralType(type, /*includeBool=*/false) || type == at::kLong)
    return promoted(number, type);
  const int spare = 64 - 8 * static_cast<int>(c10::elementSize(type));
  const std::uint64_t high = static_cast<std::uint64_t>(number.toLong()) << spare;
  return at::isSignedType(type) ? static_cast<int64_t>(high) >> spare
                                : static_cast<int64_t>(high >> spare);
}

Expr promoted(const c10::IValue& operand, ScalarType type, Rule rule) {
  if (!operand.isTensor()) {
    return rule == Rule::to_bool ? wrapped(operand.toScalar(), type)
                                 : promoted(operand.toScalar(), type);
  }
  const Tensor& tensor = operand.toTensor();
  if (tensor.dim() == 0 && tensor.is_cpu()) return wrapped(tensor.item(), type);
  // A float with no axes keeps its digits as a number does, and yields its dtype all the same.
  const bool is_kept =
      tensor.dim() == 0 && tensor.scalar_type() == at::kFloat && at::isReducedFloatingType(type);
  return is_kept ? Expr(view(tensor)) : as(view(tensor), dtype_of(type));
}

bool is_absent(const c10::IValue& operand) {
  return operand.isNone() || (operand.isTensor() && !operand.toTensor().defined());
}

// What the operands come to together.
struct Common {
  Common(const std::vector<Role>& roles, Arguments arguments) {
    at::native::ResultTypeState state;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] == Role::setting || is_absent(arguments[i])) continue;
      if (!arguments[i].isTensor()) {
        state = at::native::update_result_type_state(arguments[i].toScalar(), state);
        continue;
      }
      const Tensor& tensor = arguments[i].toTensor();
      if (roles[i] == Role::operand) state = at::native::update_result_type_state(tensor, state);
      if (tensors.empty()) {
        shape = tensor.sizes();
      } else if (!tensor.sizes().equals(shape)) {
        shape = at::infer_size_dimvector(shape, tensor.sizes());
      }
      tensors.push_back(&tensor);
    }
    type = at::native::result_type(state);
  }

  // Its axes lie in memory as they would on the CPU, where the earlier operands decide.
  Tensor new_result(ScalarType result) const {
    const auto first = std::ranges::find_if(tensors, [](auto* each) { return each->dim() > 0; });
    if (first != tensors.end() && (*first)->sizes().equals(shape) &&
        at::has_internal_overlap(**first) != at::MemOverlap::Yes) {
      return new_like(**first, result);
    }
    if (std::ranges::all_of(tensors, [](auto* each) { return each->is_contiguous(); })) {
      return new_tensor(shape, result);
    }
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).check_all_same_device(false).add_owned_output(Tensor());
    for (const Tensor* tensor : tensors) config.add_const_input(*tensor);
    return config.declare_static_dtype_and_device(result, (*first)->device()).build().output();
  }

  void fit(const Tensor& out, ScalarType result) const {
    TORCH_CHECK(at::canCast(result, out.scalar_type()), "result type ", result,
                " can't be cast to the desired output type ", out.scalar_type());
    at::assert_no_internal_overlap(out);
    for (const Tensor* tensor : tensors) {
      at::assert_no_partial_overlap(out, *tensor);
      TORCH_CHECK(!tensor->is_same(out) || out.sizes().equals(shape), "output with shape ",
                  out.sizes(), " doesn't match the broadcast shape ", shape);
    }
    at::native::resize_output(out, shape);
  }

  c10::SmallVector<const Tensor*, 6> tensors;
  Ints shape;
  ScalarType type;
};

}  // namespace

Body formula_body(const std::string& name, Rule rule, const std::vector<Role>& roles,
                  const Formula& formula) {
  return [=](Arguments arguments, const Tensor& target, Results& results) {
    const Common common(roles, arguments);
    ScalarType type = common.type;
    dtype_of(type);
    TORCH_CHECK_NOT_IMPLEMENTED(takes(rule, type), '"', name, "\" not implemented for '", type,
                                "'");
    if (rule == Rule::to_float && !at::isFloatingType(type)) {
      type = c10::get_default_dtype_as_scalartype();
    }
    Operands operands;
    for (std::size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] == Role::setting || is_absent(arguments[i])) continue;
      TORCH_CHECK(roles[i] != Role::mask || arguments[i].toTensor().scalar_type() == at::kBool,
                  name, " expected a boolean mask, but got one with dtype ",
                  arguments[i].toTensor().scalar_type());
      operands[i] = promoted(arguments[i], roles[i] == Role::mask ? at::kBool : type, rule);
    }
    const Expr result = formula(operands, arguments);
    if (rule == Rule::to_bool) type = at::kBool;
    if (target.defined()) common.fit(target, type);
    const auto new_result = [&] {
      return rule == Rule::row_major ? new_tensor(common.shape, type) : common.new_result(type);
    };
    results.emplace_back(assign(target.defined() ? target : new_result(), result));
  };
}

}  // namespace torch_tenon
