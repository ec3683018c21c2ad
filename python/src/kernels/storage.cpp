// The operators that make, resize and view storage. None launches a kernel.
#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include "dispatch/registry.hpp"
#include "runtime/memory.hpp"

namespace torch_tenon {
namespace {

using MaybeType = std::optional<ScalarType>;
using MaybeLayout = std::optional<at::Layout>;
using MaybeDevice = std::optional<at::Device>;
using MaybeFormat = std::optional<at::MemoryFormat>;

c10::DeviceIndex index_for(const MaybeDevice& device, std::optional<bool> pinned) {
  TORCH_CHECK(!pinned.value_or(false), "Only dense CPU tensors can be pinned");
  return device ? device->index() : -1;
}

Tensor empty(IntArrayRef sizes, MaybeType type, MaybeLayout, MaybeDevice device,
             std::optional<bool> pinned, MaybeFormat format) {
  const OnDevice on(index_for(device, pinned));
  return new_tensor(sizes, c10::dtype_or_default(type),
                    format.value_or(at::MemoryFormat::Contiguous));
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, MaybeType type, MaybeLayout,
                     MaybeDevice device, std::optional<bool> pinned) {
  const OnDevice on(index_for(device, pinned));
  return new_strided(sizes, strides, c10::dtype_or_default(type));
}

// Gives the tensor that layout, growing its storage if need be. No strides means contiguous.
void lay_out(const Tensor& self, IntArrayRef sizes, IntArrayRef strides) {
  at::detail::check_size_nonnegative(sizes);
  const std::size_t bytes = strides.empty()
                                ? at::detail::computeStorageNbytesContiguous(sizes, self.itemsize(),
                                                                             self.storage_offset())
                                : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(),
                                                                   self.storage_offset());
  if (c10::multiply_integers(sizes) != 0 && bytes > self.storage().nbytes()) {
    resize_storage(self.storage(), bytes);
  }
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  strides.empty() ? impl.set_sizes_contiguous(sizes) : impl.set_sizes_and_strides(sizes, strides);
}

void resize(const Tensor& self, const Ints& sizes, MaybeFormat format) {
  if (!self.sizes().equals(sizes)) lay_out(self, sizes, {});
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
}

void set(Tensor self, const at::Storage& storage, int64_t offset, const Ints& sizes,
         const Ints& strides) {
  at::native::checkSetStorage(self, storage, offset, IntArrayRef(sizes),
                              strides.empty() ? IntArrayRef() : IntArrayRef(strides));
  self.unsafeGetTensorImpl()->set_storage_offset(offset);
  lay_out(self, sizes, strides);
}

// With another answer, `Module.to` would give each user of a shared weight a copy of its own.
bool can_take_data_of(const Tensor& self, const Tensor& from) {
  const auto is_dense = [](const Tensor& x) {
    return (x.is_cpu() || x.is_cuda() || x.is_privateuseone()) && x.layout() == at::kStrided &&
           !x.is_quantized() && !x.is_nested();
  };
  return (is_dense(self) && is_dense(from) &&
          self.key_set().has(c10::DispatchKey::Python) ==
              from.key_set().has(c10::DispatchKey::Python)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

KERNELS {
  // The commonest are unboxed, since they do so little else.
  torch::Library& aten = library_for(c10::DispatchKey::PrivateUse1);
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  aten.impl("view", TORCH_FN(at::native::view));
  aten.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  aten.impl("unfold", TORCH_FN(at::native::unfold));
  aten.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  aten.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  aten.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  aten.impl("set_.source_Storage", TORCH_FN(at::native::set_));
  aten.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  aten.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data_of));
  library_for(c10::DispatchKey::AutogradPrivateUse1)
      .impl("_has_compatible_shallow_copy_type", torch::CppFunction::makeFallthrough());

  define("resize_", resize);
  define("set_.source_Storage_storage_offset", set);
  define("set_", [](const Tensor& self) {
    set(self, new_tensor({0}, self.scalar_type()).storage(), 0, {0}, {});
  });
  define("record_stream", [] {});
  define("_efficientzerotensor", [](const Ints& sizes, MaybeType type) {
    const auto keys =
        c10::DispatchKeySet({c10::DispatchKey::PrivateUse1, c10::DispatchKey::ZeroTensor});
    Tensor zeros =
        at::detail::empty_generic({0}, &allocator(), keys, c10::dtype_or_default(type), {});
    zeros.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
    return zeros;
  });
}

}  // namespace
}  // namespace torch_tenon
