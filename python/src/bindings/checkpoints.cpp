// Tenon's checkpoints, of tensors on the current device and on the host.
#include <tenon/checkpoint.hpp>

#include "bindings/bindings.hpp"
#include "dispatch/operands.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;
using ByName = std::map<std::string, Tensor>;

// A pinned copy, which takes none of the device's memory.
View pinned(const Tensor& on_host) {
  const Tensor dense = on_host.contiguous();
  View copy =
      tenon::empty_pinned(device(), shape_of(dense.sizes()), stored_dtype(dense.scalar_type()));
  std::copy_n(static_cast<const std::byte*>(dense.const_data_ptr()), dense.nbytes(),
              copy.write<std::byte>().begin());
  return copy;
}

tenon::NamedTensors views_of(const ByName& tensors) {
  tenon::NamedTensors views;
  for (const auto& [name, tensor] : tensors)
    views.emplace(name, tensor.is_cpu() ? pinned(tensor) : bits(tensor));
  return views;
}

tenon::SaveOptions with(const tenon::Metadata& metadata) {
  return tenon::SaveOptions().metadata(metadata);
}

ByName load(const tenon::Checkpoint& checkpoint, const std::vector<std::string>& names) {
  ByName tensors;
  if (names.empty()) return tensors;
  for (const auto& [name, each] :
       tenon::load(stream(), checkpoint, tenon::LoadOptions().only(names)))
    tensors[name] = wrap(each);
  return tensors;
}

}  // namespace

void bind_checkpoints(py::module_& module) {
  py::class_<tenon::PendingSave>(module, "PendingSave")
      .def("done", &tenon::PendingSave::done)
      .def("wait", &tenon::PendingSave::wait, WithoutGil());
  py::class_<tenon::Checkpoint>(module, "Checkpoint")
      .def(py::init<std::string>())
      .def("names", &tenon::Checkpoint::names)
      .def("metadata", &tenon::Checkpoint::metadata)
      .def("load", load, WithoutGil());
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
