// The module itself: devices, settings, counters and marks.
#include <torch/csrc/Exceptions.h>

#include <future>
#include <tenon/buckets.hpp>
#include <tenon/runtime.hpp>
#include <tenon/trace.hpp>

#include "bindings/bindings.hpp"
#include "dispatch/autocast.hpp"
#include "dispatch/registry.hpp"
#include "profiling/kineto.hpp"
#include "profiling/origins.hpp"
#include "runtime/collectives.hpp"
#include "runtime/hooks.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;

unsigned long main_thread = 0;

// Python runs signal handlers only on its main thread.
void check_signals() {
  if (PyThread_get_thread_ident() != main_thread || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

// A device's autograd thread lets go of Python's objects after `backward` has returned, and ends
// the process if the interpreter is closing by then. So it is given one more task, which has none.
void settle_autograd(c10::DeviceIndex index) {
  std::async(std::launch::async, [index] {
    const OnDevice on(index);
    const Tensor leaf = new_tensor({0}, at::kFloat).set_requires_grad(true);
    leaf.backward(new_tensor({0}, at::kFloat));
  }).get();
}

void set_python_error(const tenon::Error& error) {
  switch (error.code()) {
    case tenon::ErrorCode::invalid_argument:
      return PyErr_SetString(PyExc_ValueError, error.what());
    case tenon::ErrorCode::io:
      return PyErr_SetString(PyExc_OSError, error.what());
    default:
      try {
        raise(error);
      } catch (const c10::Error&) {
        torch::translate_exception_to_python(std::current_exception());
      }
  }
}

void translate(std::exception_ptr thrown) {  // NOLINT(performance-unnecessary-value-param)
  try {
    std::rethrow_exception(thrown);
  } catch (const tenon::Error& error) {
    set_python_error(error);
  } catch (const NotNative& refusal) {
    PyErr_SetString(PyExc_TypeError, ("Tenon cannot do this: " + refusal.reason).c_str());
  } catch (const c10::Error&) {
    torch::translate_exception_to_python(thrown);
  }
}

void bind_devices(py::module_& module) {
  module.def("choose_devices",
             [](std::string_view name) { choose_devices(tenon::device_choices(name)); });
  module.def("device_names", device_names);
  module.def("settle_autograd", settle_autograd, WithoutGil());
  module.def("end_collectives", end_collectives, WithoutGil());
  module.def("is_open", is_open);
  module.def("is_in_bad_fork", is_in_bad_fork);
  module.def("default_generator", [](c10::DeviceIndex index) { return default_generator(index); });
  module.def("device", device, py::return_value_policy::copy, WithoutGil());
  py::class_<tenon::Device>(module, "Device")
      .def_property_readonly("name", &tenon::Device::name)
      .def_property_readonly("description", &tenon::Device::description)
      .def_property_readonly("generation", &tenon::Device::generation)
      .def_property_readonly("driver_version", &tenon::Device::driver_version)
      .def_property_readonly("sdk_version", &tenon::Device::sdk_version)
      .def_property_readonly("memory_bytes", &tenon::Device::memory_bytes)
      .def("operators", &tenon::Device::operators)
      .def("set_memory_limit", &tenon::Device::set_memory_limit, WithoutGil())
      .def("end_warmup", &tenon::Device::end_warmup)
      .def("statistics", [](const tenon::Device& self) {
        std::map<std::string_view, std::uint64_t> counts;
        for (const tenon::Statistic each : tenon::statistics()) {
          counts[tenon::statistic_name(each)] = self.statistic(each);
        }
        return counts;
      });
}

void bind_marks(py::module_& module) {
  struct OpenSpan {
    std::optional<tenon::trace::Span> span;
  };
  py::class_<OpenSpan>(module, "Span")
      .def(py::init())
      .def("begin", [](OpenSpan& self, std::string_view name) { self.span.emplace(name); })
      .def("end", [](OpenSpan& self) { self.span.reset(); });
  module.def("mark_step", tenon::trace::mark_step);
  module.def("counter", tenon::trace::counter);
  module.def("padding", tenon::trace::padding);
  module.def("prepare_origins", prepare_origins);
  module.def("set_node_origin", set_node_origin);
}

}  // namespace
}  // namespace torch_tenon

PYBIND11_MODULE(_C, module) {
  using namespace torch_tenon;
  py::register_local_exception_translator(translate);
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  tenon::set_wait_check(check_signals);
  register_runtime();
  register_kernels();
  register_autocast();
  register_collectives();
  register_with_torch_profiler();

  module.def("version", tenon::version);
  // A callback that throws is logged, and makes the status of the program's exit 1.
  module.def("fail_exit", [](const std::string& why) {
    stream().on_completion([why](const std::exception_ptr&) { throw std::runtime_error(why); });
  });
  module.def("configure", tenon::configure);
  module.def("bucket_sizes",
             [](std::string_view text) { return tenon::Buckets::parse(text).sizes(); });
  bind_devices(module);
  bind_marks(module);
  bind_checkpoints(module);
  bind_graphs(module);
  bind_python_kernels(module);
  bind_operators(module);
  bind_sharing(module);
}
