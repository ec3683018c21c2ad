// Copies within a device, between devices, and to and from the host.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include <numeric>
#include <tenon/host_step.hpp>

#include "dispatch/registry.hpp"
#include "kernels/complex.hpp"
#include "runtime/pinned.hpp"

namespace torch_tenon {
namespace {

// The axes of a copy, in the target's order in memory and merged where both sides allow it.
struct Walk {
  // `parts` is the number of words in an element.
  Walk(const Tensor& source, const Tensor& target, int64_t parts) {
    Ints order(target.dim());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](int64_t i) { return target.stride(i); });
    for (const int64_t i : order) {
      add(target.size(i), source.stride(i) * parts, target.stride(i) * parts);
    }
    add(parts, 1, 1);
  }

  void add(int64_t size, int64_t from_stride, int64_t to_stride) {
    if (size == 1) return;
    if (!sizes.empty() && from.back() == size * from_stride && to.back() == size * to_stride) {
      size *= sizes.pop_back_val();
      from.pop_back();
      to.pop_back();
    }
    sizes.push_back(size);
    from.push_back(from_stride);
    to.push_back(to_stride);
  }

  Ints sizes, from, to;
};

// Both are on the current device and have one shape. They have one dtype, or two real ones.
void move(const Tensor& source, const Tensor& target) {
  DType read = DType::i64, written = DType::i64;
  int64_t parts = 1;
  if (is_real(source.scalar_type())) {
    read = dtype_of(source.scalar_type());
    written = dtype_of(target.scalar_type());
  } else {
    const int64_t word = source.itemsize() < 4 ? 1 : 4;
    read = written = word == 1 ? DType::u8 : DType::i32;
    parts = static_cast<int64_t>(source.itemsize()) / word;
  }
  const Walk walk(source, target, parts);
  const std::size_t outer = walk.sizes.size() - std::min(walk.sizes.size(), tenon::Shape::max_rank);
  const auto inner = [&](IntArrayRef all) { return all.slice(outer); };
  const int64_t rounds = c10::multiply_integers(IntArrayRef(walk.sizes).slice(0, outer));
  for (int64_t round = 0; round < rounds; ++round) {
    int64_t from = 0, to = 0, rest = round;
    for (std::size_t axis = 0; axis < outer; rest /= walk.sizes[axis++]) {
      from += rest % walk.sizes[axis] * walk.from[axis];
      to += rest % walk.sizes[axis] * walk.to[axis];
    }
    const View values = strided(source, read, inner(walk.sizes), inner(walk.from), from);
    const View places = strided(target, written, inner(walk.sizes), inner(walk.to), to);
    if (source.is_floating_point() && written > DType::boolean && written < DType::i32 &&
        read != written) {
      ops::map(stream(), as(values, written), places);
    } else {
      tenon::copy(stream(), values, places);
    }
  }
}

Tensor with_signs_of(const Tensor& model, Tensor tensor) {
  tensor._set_conj(model.is_conj());
  tensor._set_neg(model.is_neg());
  return tensor;
}

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg() &&
         !a._is_zerotensor() && !b._is_zerotensor() && a.sizes().equals(b.sizes()) &&
         ((a.is_contiguous() && b.is_contiguous()) || a.strides().equals(b.strides()));
}

// The tensor, or if it has gaps or repeats, an empty one that has none.
Tensor dense_form(const Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense()
             ? tensor
             : with_signs_of(tensor, new_like(tensor, tensor.scalar_type()));
}

Tensor host_twin(const Tensor& dense) {
  return with_signs_of(dense, at::empty_strided(dense.sizes(), dense.strides(), dense.dtype()));
}

View bytes_of(const Tensor& dense) {
  return strided(dense, DType::u8, {static_cast<int64_t>(dense.nbytes())}, {1});
}

void upload(const Tensor& source, const Tensor& target, bool non_blocking) {
  const Tensor dense = dense_form(target);
  const bool is_direct = have_same_bytes(source, dense);
  // Here the host reads the values, which a download may still be bringing.
  if (!is_direct || !non_blocking) await_downloads(source.storage().data());
  const Tensor host = is_direct ? source : host_twin(dense).copy_(source);
  const auto* const first = static_cast<const std::byte*>(host.const_data_ptr());
  if (const View pinned = non_blocking ? pinned_bytes(first, host.nbytes()) : View{}) {
    tenon::copy(stream(), pinned, bytes_of(dense));
  } else {
    tenon::upload_bytes(stream(), {first, host.nbytes()}, bytes_of(dense));
  }
  if (!dense.is_same(target)) move(dense, target);
}

void download(const Tensor& source, const Tensor& target, bool non_blocking) {
  const Tensor dense = dense_form(source);
  if (!dense.is_same(source)) move(source, dense);
  const bool is_direct = have_same_bytes(dense, target);
  const Tensor host = is_direct ? target : host_twin(dense);
  auto* const first = static_cast<std::byte*>(host.mutable_data_ptr());
  if (const View pinned = non_blocking ? pinned_bytes(first, host.nbytes()) : View{}) {
    note_download(first);
    return tenon::copy(stream(), bytes_of(dense), pinned);
  }
  tenon::download_bytes(stream(), bytes_of(dense), {first, host.nbytes()});
  if (!is_direct) target.copy_(host);
}

void copy_on_device(const Tensor& source, const Tensor& target) {
  const bool conjugates = source.is_conj() != target.is_conj();
  const bool negates = source.is_neg() != target.is_neg();
  const bool are_real = is_real(source.scalar_type()) && is_real(target.scalar_type());
  const bool keeps_dtype = source.dtype() == target.dtype();
  const bool turns_complex =
      keeps_dtype && source.is_complex() && source.sizes().size() <= tenon::Shape::max_rank;
  if (turns_complex || (!negates && !conjugates && (keeps_dtype || are_real))) {
    move(source.sizes().equals(target.sizes()) ? source : source.expand(target.sizes()), target);
    if (turns_complex) negate_parts(target, negates, negates != conjugates);
    return;
  }
  const std::string reason = c10::str("it converts ", source.dtype(), " to ", target.dtype());
  tenon::host_fallback(stream(), "aten::copy_", reason, [&] {
    const Tensor host = at::empty(source.sizes(), source.dtype());
    download(source, host, /*non_blocking=*/false);
    upload(host, target, /*non_blocking=*/false);
  });
}

void copy_between_devices(const Tensor& source, const Tensor& target) {
  const Tensor dense = dense_form(source);
  if (!dense.is_same(source)) move(source, dense);
  const View sent = bytes_of(dense);
  const OnDevice on(target.device().index());
  const Tensor arrived = with_signs_of(dense, new_like(dense, dense.scalar_type()));
  tenon::copy(stream(), sent, bytes_of(arrived));
  copy_on_device(arrived, target);
}

// The current device is the source's, if that is one of Tenon's.
Tensor copy(const Tensor& source, const Tensor& target, bool non_blocking) {
  if (!source.sizes().equals(target.sizes())) source.expand(target.sizes());  // checks them
  if (target.numel() == 0) return target;
  at::assert_no_internal_overlap(target);
  if (!source.is_privateuseone()) {
    upload(source.cpu(), target, non_blocking);
  } else if (target.is_cpu()) {
    download(source, target, non_blocking);
  } else if (!target.is_privateuseone()) {
    target.copy_(source.cpu());
  } else if (source.device() != target.device()) {
    copy_between_devices(source, target);
  } else {
    at::assert_no_partial_overlap(target, source);
    copy_on_device(source, target);
  }
  return target;
}

KERNELS {
  define("_copy_from", copy);
  define("_copy_from_and_resize", [](const Tensor& source, const Tensor& target) {
    return copy(source, target.resize_(source.sizes()), false);
  });
  define("_local_scalar_dense", [](const Tensor& self) {
    TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
    const Tensor host = at::empty({}, self.dtype());
    download(self.as_strided({}, {}), host, false);
    return host.item();
  });
  // Their fallbacks would resolve the sign with a copy, which comes here.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library_for(key).impl("_copy_from", torch::CppFunction::makeFallthrough());
  }
}

}  // namespace
}  // namespace torch_tenon
