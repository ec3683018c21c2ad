// Tenon's checkpoints, of tensors on the current device.
#include <tenon/checkpoint.hpp>

#include "bindings/bindings.hpp"
#include "dispatch/operands.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;
using ByName = std::map<std::string, Tensor>;

tenon::NamedTensors views_of(const ByName& tensors) {
  tenon::NamedTensors views;
  for (const auto& [name, tensor] : tensors) views.emplace(name, bits(tensor));
  return views;
}

tenon::SaveOptions with(const tenon::Metadata& metadata) {
  return tenon::SaveOptions().metadata(metadata);
}

std::pair<ByName, tenon::Metadata> load(const std::string& path) {
  const tenon::Checkpoint checkpoint(path);
  ByName tensors;
  for (const auto& [name, each] : tenon::load(stream(), checkpoint)) tensors[name] = wrap(each);
  return {tensors, checkpoint.metadata()};
}

}  // namespace

void bind_checkpoints(py::module_& module) {
  py::class_<tenon::PendingSave>(module, "PendingSave")
      .def("done", &tenon::PendingSave::done)
      .def("wait", &tenon::PendingSave::wait, WithoutGil());
  module.def("load", load, WithoutGil());
  module.def("wait_for_saves", tenon::wait_for_saves, WithoutGil());
  module.def(
      "save",
      [](const std::string& path, const ByName& tensors, const tenon::Metadata& metadata) {
        tenon::save(stream(), path, views_of(tensors), with(metadata));
      },
      WithoutGil());
  module.def(
      "save_in_background",
      [](const std::string& path, const ByName& tensors, const tenon::Metadata& metadata) {
        return tenon::save_in_background(stream(), path, views_of(tensors), with(metadata));
      },
      WithoutGil());
  py::class_<tenon::CheckpointFolder>(module, "CheckpointFolder")
      .def(py::init<std::string, int>())
      .def("steps", &tenon::CheckpointFolder::steps)
      .def("newest", &tenon::CheckpointFolder::newest, WithoutGil())
      .def("path", &tenon::CheckpointFolder::path)
      .def(
          "save_in_background",
          [](const tenon::CheckpointFolder& self, int64_t step, const ByName& tensors,
             const tenon::Metadata& metadata) {
            return self.save_in_background(stream(), step, views_of(tensors), with(metadata));
          },
          WithoutGil());
}

}  // namespace torch_tenon
