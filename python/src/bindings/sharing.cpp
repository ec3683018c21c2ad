// Sharing memory with other libraries, on devices that have real pointers.
#include <ATen/dlpack.h>

#include <tenon/native.hpp>

#include "bindings/bindings.hpp"
#include "dispatch/operands.hpp"

namespace torch_tenon {
namespace {

namespace py = pybind11;

// DLPack's type and number of the current device.
std::pair<int, int> dlpack_device() {
  const std::string& name = device().name();
  if (device().provides("interop") && device().has(tenon::Trait::host_addressable)) {
    return {kDLCPU, 0};
  }
  if (name.starts_with("cuda:")) return {kDLCUDA, std::stoi(name.substr(name.find(':') + 1))};
  throw py::buffer_error(name + " has no pointers that another library could use; call .cpu()");
}

// Gives a capsule of the tensor its real address, once the work on it is done.
void make_real(const py::capsule& capsule, const Tensor& tensor) {
  DLTensor& described = std::string_view(capsule.name()) == "dltensor"
                            ? capsule.get_pointer<DLManagedTensor>()->dl_tensor
                            : capsule.get_pointer<DLManagedTensorVersioned>()->dl_tensor;
  const auto [type, number] = dlpack_device();
  described.device = {static_cast<DLDeviceType>(type), number};
  described.data = nullptr;
  described.byte_offset = 0;
  if (tensor.numel() == 0) return;
  const py::gil_scoped_release released;
  stream().submit("dlpack", {}, {strided(tensor, DType::u8, {1}, {1})},
                  [&](const tenon::NativeHandles& handles) {
                    described.data = handles.write(0).pointer<void>();
                  });
  stream().synchronize();
}

// A tensor of the current device over the memory of another device's.
Tensor adopt(const Tensor& foreign) {
  if (foreign.numel() == 0) return new_tensor(foreign.sizes(), foreign.scalar_type());
  int64_t span = 1;
  for (int64_t axis = 0; axis < foreign.dim(); ++axis) {
    span += (foreign.size(axis) - 1) * foreign.stride(axis);
  }
  const View memory = tenon::adopt_tensor(stream(), foreign.data_ptr(), {span},
                                          stored_dtype(foreign.scalar_type()), [foreign] {});
  return wrap(memory).as_strided(foreign.sizes(), foreign.strides()).tensor_data();
}

}  // namespace

void bind_sharing(py::module_& module) {
  module.def("dlpack_device", dlpack_device);
  module.def("make_real", make_real);
  module.def("adopt", adopt, WithoutGil());
}

}  // namespace torch_tenon
