// What the backend of `torch.compile` captures and replays with.
#include <pybind11/functional.h>

#include "bindings/bindings.hpp"
#include "graphs/replay.hpp"

namespace torch_tenon {

namespace py = pybind11;

void bind_graphs(py::module_& module) {
  py::class_<Inputs>(module, "Inputs")
      .def(py::init<c10::DeviceIndex, std::vector<Tensor>, bool>())
      .def_property_readonly("signature",
                             [](const Inputs& self) { return py::bytes(self.signature()); });
  py::class_<Replay>(module, "Replay")
      .def(py::init([](const Inputs& inputs, const Replay::Function& function) {
        const py::gil_scoped_release released;
        return std::make_unique<Replay>(inputs, function);
      }))
      .def("__call__", &Replay::operator(), WithoutGil())
      .def("rest", &Replay::rest, WithoutGil())
      .def_property_readonly("command_count", &Replay::command_count);
  module.def("random_state", [] { return wrap(CapturedDraws::next_state(0)); }, WithoutGil());
  module.def("with_random_state", [](const Tensor& state, const py::function& function) {
    const OnDevice on(state.device().index());
    CapturedDraws again(view(state));
    const CapturedDraws::Scope scope(again);
    return function();
  });
  module.def("is_capturing",
             [](c10::DeviceIndex index) { return is_captured(current_stream(index)); });
}

}  // namespace torch_tenon
