// Kernels that are Python functions: decompositions, and those that vendors prefer.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/library.h>

#include "bindings/bindings.hpp"
#include "dispatch/fallback.hpp"
#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;

void check_operands(Arguments arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const Tensor& tensor = argument.toTensor();
    dtype_of(tensor.scalar_type());
    if (tensor.dim() > 0 || !tensor.is_cpu()) require_here(tensor);
  }
}

// An operator's result has memory of its own, with no repeats.
c10::IValue owned(c10::IValue result, Arguments arguments) {
  if (!result.isTensor() || !result.toTensor().defined()) return result;
  const Tensor& tensor = result.toTensor();
  const bool is_shared = std::ranges::any_of(arguments, [&](const c10::IValue& argument) {
    return argument.isTensor() && argument.toTensor().defined() &&
           tensor.is_alias_of(argument.toTensor());
  });
  if (is_shared || !tensor.is_non_overlapping_and_dense() || tensor.storage_offset() != 0) {
    return tensor.clone();
  }
  return tensor.is_view() ? tensor.tensor_data() : tensor;
}

py::object python_value(const c10::Argument& parameter, const c10::IValue& argument) {
  if (argument.isInt() && parameter.name() == "dtype") {
    return py::reinterpret_borrow<py::object>(
        reinterpret_cast<PyObject*>(torch::getTHPDtype(argument.toScalarType())));
  }
  return torch::jit::toPyObject(argument);
}

// An option that is None is left out.
py::object call(py::handle function, const c10::FunctionSchema& schema, Arguments arguments) {
  py::list positional;
  py::dict named;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = schema.arguments()[i];
    if (!parameter.kwarg_only()) {
      positional.append(python_value(parameter, arguments[i]));
    } else if (!arguments[i].isNone() && parameter.name() != "layout") {
      named[parameter.name().c_str()] = python_value(parameter, arguments[i]);
    }
  }
  return function(*positional, **named);
}

// False if the function gives NotImplemented.
bool run(py::handle function, const c10::FunctionSchema& schema, Arguments arguments,
         Results& results) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const py::gil_scoped_acquire gil;
  const py::object answer = call(function, schema, arguments);
  if (answer.is(py::handle(Py_NotImplemented))) return false;
  const std::vector<c10::Argument>& returns = schema.returns();
  for (std::size_t i = 0; i < returns.size(); ++i) {
    const py::object each = returns.size() == 1 ? answer : py::object(answer[py::int_(i)]);
    c10::IValue result = torch::jit::toIValue(each, returns[i].type());
    results.push_back(returns[i].alias_info() ? std::move(result)
                                              : owned(std::move(result), arguments));
  }
  return true;
}

c10::OperatorHandle find(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(),
                                                        overload.c_str());
}

// Kernels, and so their functions, live as long as the process.
void decompose(const std::string& name, const std::string& overload, py::function given,
               bool apart) {
  const auto body = [op = find(name, overload), function = given.release()](
                        Arguments arguments, const Tensor&, Results& results) {
    check_operands(arguments);
    if (!run(function, op.schema(), arguments, results))
      throw NotNative{"its decomposition declines"};
  };
  define_body(overload.empty() ? name : name + '.' + overload, body,
              apart ? Out::apart : Out::exact);
}

class Preferred final : public c10::OperatorKernel {
 public:
  Preferred(const c10::OperatorHandle& op, py::handle function)
      : function_(function),
        earlier_(op.getComputedKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
    const OnDevice on(device_among(arguments));
    Results results;
    if (!run(function_, op.schema(), arguments, results))
      return earlier_.callBoxed(op, keys, stack);
    torch::jit::drop(*stack, arguments.size());
    stack->insert(stack->end(), results.begin(), results.end());
  }

 private:
  py::handle function_;
  c10::SafeKernelFunction earlier_;
};

void prefer(const std::string& name, const std::string& overload, py::function given) {
  const Overriding quietly;
  const c10::OperatorHandle op = find(name, overload);
  library_for(c10::DispatchKey::PrivateUse1)
      .impl(c10::toString(op.operator_name()).c_str(),
            torch::CppFunction::makeFromBoxedFunctor(
                std::make_unique<Preferred>(op, given.release())));
}

}  // namespace

void bind_python_kernels(py::module_& module) {
  module.def("decompose", decompose);
  module.def("prefer", prefer);
}

}  // namespace torch_tenon
