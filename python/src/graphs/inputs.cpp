#include "graphs/inputs.hpp"

#include <cstring>

#include "kernels/precision.hpp"
#include "runtime/memory.hpp"

namespace torch_tenon {
namespace {

int64_t span_bytes(const Tensor& tensor) {
  int64_t elements = 1;
  const IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    elements += (sizes[axis] - 1) * strides[axis];
  }
  return elements * static_cast<int64_t>(tensor.itemsize());
}

}  // namespace

Layout::Layout(const Tensor& tensor, int64_t byte_offset)
    : type(tensor.scalar_type()),
      sizes(tensor.sizes()),
      strides(tensor.strides()),
      offset(byte_offset),
      is_conj(tensor.is_conj()),
      is_neg(tensor.is_neg()) {}

Tensor Layout::over(c10::Storage storage, int64_t start) const {
  const auto size = static_cast<int64_t>(c10::elementSize(type));
  TORCH_CHECK((start + offset) % size == 0, "inputs of different dtypes overlap out of step");
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
      c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, (start + offset) / size);
  if (is_conj) tensor._set_conj(true);
  if (is_neg) tensor._set_neg(true);
  return tensor;
}

Inputs::Inputs(c10::DeviceIndex device, std::vector<Tensor> tensors, bool whole)
    : device_(device), tensors_(std::move(tensors)), places_(tensors_.size()) {
  const OnDevice on(device);
  find_spans(whole);
  sign();
}

void Inputs::find_spans(bool whole) {
  std::vector<Span> own;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    if (tensor.numel() == 0) continue;
    Place& place = places_[i];
    place.bytes = span_bytes(tensor);
    if (tensor.is_cpu()) {
      place.offset = (host_bytes_ + 15) / 16 * 16;
      host_bytes_ = place.offset + place.bytes;
      continue;
    }
    require_here(tensor);
    const auto* const start = static_cast<const std::byte*>(tensor.storage().mutable_data());
    const std::byte* const first = start + tensor.storage_offset() * tensor.itemsize();
    own.push_back(whole ? Span{start, start + tensor.storage().nbytes(), i}
                        : Span{first, first + place.bytes, i});
    place.offset = first - own.back().begin;
  }
  std::ranges::sort(own, {}, &Span::begin);
  std::vector<Span> joined;
  for (const Span& each : own) {
    if (joined.empty() || each.begin >= joined.back().end) joined.push_back(each);
    Span& span = joined.back();
    span = {span.begin, std::max(span.end, each.end), std::min(span.first, each.first)};
    places_[each.first].span = std::ssize(joined) - 1;
    places_[each.first].offset += each.begin - span.begin;
  }
  // They are numbered by their tensors, since the order of their addresses changes.
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i].span < 0) continue;
    const Span& span = joined[places_[i].span];
    places_[i].span = span.first == i ? std::ssize(spans_) : places_[span.first].span;
    if (span.first == i) spans_.push_back(span);
  }
  for (Place& place : places_) {
    if (place.span < 0 && place.bytes != 0) place.span = std::ssize(spans_);
  }
}

void Inputs::sign() {
  const auto add = [&](IntArrayRef numbers) {
    signature_.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * 8);
  };
  add({std::bit_cast<int64_t>(&stream()), static_cast<int64_t>(allowed_rounding())});
  for (const Span& span : spans_) add(span.end - span.begin);
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Tensor& tensor = tensors_[i];
    const int64_t kind = static_cast<int64_t>(tensor.scalar_type()) << 2 |
                         int64_t{tensor.is_conj()} << 1 | int64_t{tensor.is_neg()};
    add({kind, tensor.dim(), places_[i].span, places_[i].offset});
    add(tensor.sizes());
    add(tensor.strides());
  }
}

std::vector<View> Inputs::memory() const {
  std::vector<View> all;
  for (const Span& span : spans_) all.push_back(bytes_at(span.begin, span.end - span.begin));
  if (host_bytes_ == 0) return all;
  std::vector<std::byte> packed(host_bytes_);
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (places_[i].span != std::ssize(spans_)) continue;
    std::memcpy(&packed[places_[i].offset], tensors_[i].const_data_ptr(), places_[i].bytes);
  }
  tenon::upload_bytes(stream(), packed,
                      all.emplace_back(tenon::empty(stream(), {host_bytes_}, DType::u8)));
  return all;
}

std::vector<View> Inputs::placeholders() const {
  std::vector<View> all;
  for (const Span& span : spans_) {
    all.push_back(tenon::empty(stream(), {span.end - span.begin}, DType::u8));
  }
  if (host_bytes_ != 0) all.push_back(tenon::empty(stream(), {host_bytes_}, DType::u8));
  return all;
}

std::vector<Tensor> Inputs::tensors_over(const std::vector<c10::Storage>& spans) const {
  std::vector<Tensor> all;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const Place& place = places_[i];
    all.push_back(Layout(tensors_[i], place.offset)
                      .over(place.span < 0 ? new_storage(0) : spans[place.span]));
  }
  return all;
}

}  // namespace torch_tenon
