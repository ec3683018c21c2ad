// Shapes, strides and views. Nothing here touches a device.
#include <algorithm>
#include <bit>

#include "operators/tensor/tensor_state.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon {
namespace detail {
namespace {

std::uint64_t bits_of(DType dtype) {
  return static_cast<std::uint64_t>(hal::facts_of(static_cast<int>(dtype)).bits);
}

std::size_t checked_axis(const TensorState& tensor, int axis) {
  const auto rank = static_cast<int>(tensor.shape.size());
  if (axis < -rank || axis >= rank) refuse(describe(tensor), " has no axis ", axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

// The state of a tensor whose elements have addresses of their own.
const TensorState& addressable(const Tensor& tensor, std::string_view action) {
  const TensorState& state = state_of(tensor);
  if (bits_of(state.dtype) < 8) {
    refuse("cannot ", action, " ", describe(state), ", whose elements are packed; view it as u8");
  }
  return state;
}

Shape with_inferred_extent(const TensorState& tensor, Shape shape) {
  const Shape asked = shape;
  const auto open = static_cast<std::size_t>(std::ranges::find(shape, -1) - shape.begin());
  if (open < shape.size()) shape[open] = 1;
  checked_byte_count(shape, DType::u8);
  if (open < shape.size() && product(shape) != 0) shape[open] = tensor.count / product(shape);
  if (product(shape) != tensor.count) {
    refuse("cannot view ", describe(tensor), " as ", asked, ": the element counts differ");
  }
  return shape;
}

}  // namespace

std::uint64_t TensorState::compute_hash() const noexcept {
  std::uint64_t hash = mix(static_cast<std::uint64_t>(dtype) * 2 + storage->pinned, 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    hash = mix(mix(hash, static_cast<std::uint64_t>(shape[axis])),
               static_cast<std::uint64_t>(strides[axis]));
  }
  known_hash.store(hash | 1U, std::memory_order_relaxed);
  return hash | 1U;
}

std::int32_t TensorState::layout() const noexcept {
  if (count == 0) return TENON_LAYOUT_CONTIGUOUS;
  std::int64_t dense = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != dense) {
      return axis + 1 == shape.size() ? TENON_LAYOUT_STRIDED : TENON_LAYOUT_UNIT_INNER;
    }
  }
  return TENON_LAYOUT_CONTIGUOUS;
}

bool TensorState::repeats() const noexcept {
  if (layout() == TENON_LAYOUT_CONTIGUOUS) return false;
  // No element repeats if each axis steps past all that the axes of smaller strides reach.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      if (other != axis && strides[other] <= strides[axis]) {
        reach += (shape[other] - 1) * strides[other];
      }
    }
    if (shape[axis] > 1 && strides[axis] <= reach) return true;
  }
  return false;
}

std::uint64_t TensorState::span_bytes() const noexcept {
  if (count == 0) return 0;
  std::int64_t elements = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += (shape[axis] - 1) * strides[axis];
  }
  return static_cast<std::uint64_t>(elements) * bits_of(dtype) / 8;
}

std::uint64_t checked_byte_count(const Shape& shape, DType dtype) {
  std::uint64_t bits = bits_of(dtype);
  if (bits == 0) refuse(static_cast<int>(dtype), " is not a dtype");
  bool empty = false;
  // Zero extents are left out of the product, so that strides cannot overflow either.
  for (const std::int64_t extent : shape) {
    if (extent < 0) refuse("the shape ", shape, " has a negative extent");
    empty = empty || extent == 0;
    if (extent > 0 && (__builtin_mul_overflow(bits, static_cast<std::uint64_t>(extent), &bits) ||
                       bits >> 63 != 0)) {
      fail(ErrorCode::out_of_memory, dtype, shape, " is too large for any device");
    }
  }
  if (empty) return 0;
  if (bits % 8 != 0) refuse(dtype, shape, " does not fill whole bytes");
  return bits / 8;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

Tensor make_view(const TensorState& base, DType dtype, const Shape& shape, const Shape& strides,
                 std::uint64_t offset) {
  const std::int64_t count = product(shape);
  auto* const view = new TensorState{{1},   dtype, base.storage, count == 0 ? 0 : offset,
                                     count, {0},   shape,        strides};
  base.storage->references.fetch_add(1, std::memory_order_relaxed);
  return handle_to(*view);
}

Tensor own_view(const TensorState& tensor) {
  return make_view(tensor, tensor.dtype, tensor.shape, tensor.strides, tensor.offset);
}

Footprint footprint_of(const TensorState& tensor, bool written) {
  Footprint footprint{tensor.storage->buffer,
                      tensor.storage->offset + tensor.offset,
                      tensor.span_bytes(),
                      {},
                      written};
  if (tensor.layout() == TENON_LAYOUT_CONTIGUOUS) return footprint;
  const std::uint64_t element = bits_of(tensor.dtype) / 8;
  footprint.run = element;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    const auto count = static_cast<std::uint64_t>(tensor.shape[axis]);
    const auto stride = static_cast<std::uint64_t>(tensor.strides[axis]) * element;
    if (count == 1 || stride == 0) continue;
    if (stride == footprint.run) {
      footprint.run *= count;
    } else {
      footprint.repeats.push_back({count, stride});
    }
  }
  return footprint;
}

Tensor byte_view(const TensorState& base, std::uint64_t offset, std::uint64_t bytes) {
  return make_view(base, DType::u8, {static_cast<std::int64_t>(bytes)}, {1}, offset);
}

Tensor try_view(const Tensor& tensor, const Shape& asked) {
  const TensorState& old = state_of(tensor);
  if (asked == old.shape) return tensor;
  const Shape shape = with_inferred_extent(old, asked);
  Shape strides = contiguous_strides(shape);
  if (old.layout() != TENON_LAYOUT_CONTIGUOUS) {
    // From the inside out, each new axis takes its elements from a run of evenly spaced old ones.
    std::size_t old_axis = old.shape.size();
    std::int64_t run = 1;
    std::int64_t stride = 1;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      while (run % shape[axis] != 0) {
        if (old.shape[--old_axis] == 1) continue;
        if (run == 1) stride = old.strides[old_axis];
        if (old.strides[old_axis] != stride * run) return {};
        run *= old.shape[old_axis];
      }
      strides[axis] = stride;
      stride *= shape[axis];
      run /= shape[axis];
    }
  }
  return make_view(old, old.dtype, shape, strides, old.offset);
}

Span span_of(const TensorState& tensor) noexcept {
  const Storage& storage = *tensor.storage;
  Place place =
      storage.adopted ? storage.foreign->place : Place{std::bit_cast<std::uintptr_t>(&storage), 0};
  place.offset += tensor.offset;
  return {place, place.offset + tensor.span_bytes()};
}

bool spans_meet(const TensorState& a, const TensorState& b) noexcept {
  return may_meet(*a.storage, *b.storage) && a.count != 0 && b.count != 0 &&
         span_of(a).meets(span_of(b));
}

bool is_same_view(const TensorState& a, const TensorState& b) noexcept {
  if (a.storage != b.storage || a.offset != b.offset || a.dtype != b.dtype || a.shape != b.shape) {
    return false;
  }
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

std::string describe(const TensorState& tensor) { return concat(tensor.dtype, tensor.shape); }

}  // namespace detail

using detail::describe;
using detail::make_view;
using detail::refuse;
using detail::state_of;
using detail::TensorState;

DType Tensor::dtype() const { return state_of(*this).dtype; }
const Shape& Tensor::shape() const { return state_of(*this).shape; }
const Shape& Tensor::strides() const { return state_of(*this).strides; }
std::int64_t Tensor::storage_offset() const {
  return static_cast<std::int64_t>(state_of(*this).offset * 8 / detail::bits_of(dtype()));
}
int Tensor::rank() const { return static_cast<int>(shape().size()); }
std::int64_t Tensor::element_count() const { return state_of(*this).count; }
bool Tensor::is_contiguous() const { return state_of(*this).layout() == TENON_LAYOUT_CONTIGUOUS; }
bool Tensor::is_pinned() const { return state_of(*this).storage->pinned; }

std::int64_t Tensor::extent(int axis) const {
  return shape()[detail::checked_axis(state_of(*this), axis)];
}

std::uint64_t Tensor::byte_count() const {
  return static_cast<std::uint64_t>(element_count()) * detail::bits_of(dtype()) / 8;
}

Tensor Tensor::view(const Shape& shape) const {
  Tensor result = detail::try_view(*this, shape);
  if (!result) {
    refuse("cannot view ", describe(*state_), " with strides ", strides(), " as ", shape,
           "; tenon::reshape copies it");
  }
  return result;
}

Tensor Tensor::view_as(DType dtype) const {
  const TensorState& old = state_of(*this);
  const std::uint64_t bits = detail::bits_of(dtype);
  Shape shape = old.shape;
  const auto last = static_cast<std::uint64_t>(shape.empty() ? 1 : shape[shape.size() - 1]);
  const std::uint64_t row_bits = last * detail::bits_of(old.dtype);
  if (bits == 0 || !is_contiguous() || row_bits % bits != 0 ||
      (bits >= 8 && old.offset % (bits / 8) != 0)) {
    refuse("cannot view ", describe(old), " as ", dtype,
           ": it must be contiguous, with its rows and its offset whole elements of that");
  }
  if (shape.empty() && row_bits != bits) shape.push_back(1);
  if (!shape.empty()) shape[shape.size() - 1] = static_cast<std::int64_t>(row_bits / bits);
  return make_view(old, dtype, shape, detail::contiguous_strides(shape), old.offset);
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  const TensorState& old = detail::addressable(*this, "slice");
  const std::size_t at = detail::checked_axis(old, axis);
  if (begin < 0 || end < begin || end > old.shape[at] || step < 1) {
    refuse("cannot slice ", begin, " to ", end, " in steps of ", step, " from axis ", axis, " of ",
           describe(old));
  }
  Shape shape = old.shape;
  Shape strides = old.strides;
  shape[at] = end == begin ? 0 : (end - begin - 1) / step + 1;
  if (shape[at] > 1) strides[at] *= step;
  const auto skipped = static_cast<std::uint64_t>(begin * old.strides[at]);
  return make_view(old, old.dtype, shape, strides,
                   old.offset + skipped * (detail::bits_of(old.dtype) / 8));
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  const TensorState& old = detail::addressable(*this, "select from");
  const std::size_t at = detail::checked_axis(old, axis);
  if (index < 0 || index >= old.shape[at]) {
    refuse("axis ", axis, " of ", describe(old), " has no index ", index);
  }
  Shape shape;
  Shape strides;
  for (std::size_t kept = 0; kept < old.shape.size(); ++kept) {
    if (kept == at) continue;
    shape.push_back(old.shape[kept]);
    strides.push_back(old.strides[kept]);
  }
  const auto skipped = static_cast<std::uint64_t>(index * old.strides[at]);
  return make_view(old, old.dtype, shape, strides,
                   old.offset + skipped * (detail::bits_of(old.dtype) / 8));
}

Tensor Tensor::transpose(int axis_a, int axis_b) const {
  const TensorState& old = detail::addressable(*this, "transpose");
  const std::size_t a = detail::checked_axis(old, axis_a);
  const std::size_t b = detail::checked_axis(old, axis_b);
  Shape shape = old.shape;
  Shape strides = old.strides;
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  return make_view(old, old.dtype, shape, strides, old.offset);
}

Tensor Tensor::permute(const Shape& axes) const {
  const TensorState& old = detail::addressable(*this, "permute");
  const auto rank = static_cast<std::int64_t>(old.shape.size());
  Shape shape;
  Shape strides;
  for (const std::int64_t axis : axes) {
    const auto names_it = [&](std::int64_t other) {
      return (other + rank) % rank == (axis + rank) % rank;
    };
    const auto is_there = [&](std::int64_t other) { return other >= -rank && other < rank; };
    if (!std::ranges::all_of(axes, is_there) || std::ranges::count_if(axes, names_it) != 1) break;
    const auto at = static_cast<std::size_t>((axis + rank) % rank);
    shape.push_back(old.shape[at]);
    strides.push_back(old.strides[at]);
  }
  if (axes.size() != old.shape.size() || shape.size() != axes.size()) {
    refuse("permute: ", axes, " must name each axis of ", describe(old), " once");
  }
  return make_view(old, old.dtype, shape, strides, old.offset);
}

Tensor Tensor::expand(const Shape& shape) const {
  if (shape == this->shape()) return *this;
  const TensorState& old = detail::addressable(*this, "broadcast");
  detail::checked_byte_count(shape, old.dtype);
  bool fits = shape.size() >= old.shape.size();
  Shape strides;
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    const std::size_t added = shape.size() - old.shape.size();
    const bool kept = axis >= added && old.shape[axis - added] == shape[axis];
    fits = kept || axis < added || old.shape[axis - added] == 1;
    strides.push_back(kept ? old.strides[axis - added] : 0);
  }
  if (!fits) refuse("cannot broadcast ", describe(old), " to ", shape);
  return make_view(old, old.dtype, shape, strides, old.offset);
}

Tensor Tensor::as_strided(const Shape& shape, const Shape& strides, std::int64_t offset) const {
  return as_strided(dtype(), shape, strides, offset);
}

Tensor Tensor::as_strided(DType dtype, const Shape& shape, const Shape& strides,
                          std::int64_t offset) const {
  const TensorState& old = state_of(*this);
  const std::uint64_t element = detail::bits_of(dtype) / 8;
  if (element == 0) {
    refuse("cannot restride ", describe(old), " as ", dtype,
           ", whose elements are packed; view it as u8");
  }
  if (old.storage->stands_in) {
    refuse(
        "as_strided cannot view an argument of a GraphCache's function, which is a copy without "
        "the memory around it; clone it first, or pass it as a bound tensor");
  }
  const bool has_elements = detail::checked_byte_count(shape, dtype) != 0;
  const auto room = static_cast<std::int64_t>(old.storage->bytes / element);
  bool fits = strides.size() == shape.size() && offset >= 0;
  std::int64_t last = offset;
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    fits = strides[axis] >= 0 && !__builtin_mul_overflow(shape[axis] - 1, strides[axis], &reach) &&
           !__builtin_add_overflow(last, reach, &last);
  }
  if (!fits || (has_elements && last >= room)) {
    refuse("as_strided: the shape ", shape, " with strides ", strides, " at offset ", offset,
           " must have a stride for each axis, none negative, and lie within the ", room,
           " elements that ", describe(old), " is a view of");
  }
  return make_view(old, dtype, shape, strides, static_cast<std::uint64_t>(offset) * element);
}

}  // namespace tenon
