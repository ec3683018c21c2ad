// Kernels that are Python functions of other operators.
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "bindings/bindings.hpp"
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

void decompose(const std::string& name, const std::string& overload, py::function given,
               bool apart) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name).c_str(), overload.c_str());
  const py::handle function = given.release();  // kernels live as long as the process
  const auto body = [op, function](Arguments arguments, const Tensor&, Results& results) {
    check_operands(arguments);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const py::gil_scoped_acquire gil;
    const py::object answer = call(function, op.schema(), arguments);
    if (answer.is(py::handle(Py_NotImplemented))) throw NotNative{"its decomposition declines"};
    const std::vector<c10::Argument>& returns = op.schema().returns();
    for (std::size_t i = 0; i < returns.size() && !returns[i].alias_info(); ++i) {
      const py::object each = returns.size() == 1 ? answer : py::object(answer[py::int_(i)]);
      results.push_back(owned(torch::jit::toIValue(each, returns[i].type()), arguments));
    }
  };
  define_body(overload.empty() ? name : name + '.' + overload, body,
              apart ? Out::apart : Out::exact, "decomposed");
}

}  // namespace

void bind_decompositions(py::module_& module) { module.def("decompose", decompose); }

}  // namespace torch_tenon
