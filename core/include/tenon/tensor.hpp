#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "tenon/device.hpp"
#include "tenon/dtype.hpp"
#include "tenon/shape.hpp"

namespace tenon {

namespace detail {
struct TensorState;
}  // namespace detail

// A shared handle to a strided view of device memory or pinned host memory. The view never
// changes; `const` does not protect the elements. Drop a tensor whenever you like: its memory is
// reused only after the commands that use it. Where a function takes an axis, a negative one
// counts from the end.
class TENON_API Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Tensor() {
    if (state_ != nullptr) release();
  }
  explicit operator bool() const noexcept { return state_ != nullptr; }

  Device device() const;
  DType dtype() const;
  const Shape& shape() const;
  // In elements.
  const Shape& strides() const;
  // Of the first element, in elements from the start of the memory that all views share.
  std::int64_t storage_offset() const;
  int rank() const;
  std::int64_t extent(int axis) const;
  std::int64_t element_count() const;
  // Of the elements, packed.
  std::uint64_t byte_count() const;
  bool is_contiguous() const;
  bool is_pinned() const;

  // Views. They share memory with this tensor, and queue nothing.

  // The same elements in another shape, where one extent may be -1. Throws if the strides do not
  // allow it: use `reshape`, which copies then.
  [[nodiscard]] Tensor view(const Shape& shape) const;
  // The same bytes as another dtype; the last extent scales to fit. The tensor is contiguous.
  [[nodiscard]] Tensor view_as(DType dtype) const;
  // Indices begin, begin + step, ... below `end`, of one axis.
  [[nodiscard]] Tensor slice(int axis, std::int64_t begin, std::int64_t end,
                             std::int64_t step = 1) const;
  // One index of an axis, which is dropped.
  [[nodiscard]] Tensor select(int axis, std::int64_t index) const;
  [[nodiscard]] Tensor transpose(int axis_a, int axis_b) const;
  // Axis i of the result is `axes[i]`, which names each axis once.
  [[nodiscard]] Tensor permute(const Shape& axes) const;
  // Repeats extents of 1, and adds leading ones. The result can be read but not written.
  [[nodiscard]] Tensor expand(const Shape& shape) const;
  // Any view within the shared memory, with `offset` as `storage_offset` has it. One whose elements
  // may overlap can be read but not written.
  [[nodiscard]] Tensor as_strided(const Shape& shape, const Shape& strides,
                                  std::int64_t offset) const;
  // The same, reading the memory as `dtype`, whose elements the strides and the offset then count.
  [[nodiscard]] Tensor as_strided(DType dtype, const Shape& shape, const Shape& strides,
                                  std::int64_t offset) const;

  // Host access to a contiguous pinned tensor. Each waits for the copies that conflict with it, and
  // the span is valid while the tensor is held, until its next command. `T` is the dtype's type, or
  // std::byte. `read` throws if the values were computed from bad data.
  template <typename T>
  std::span<const T> read() const {
    return typed<const T>(false);
  }
  template <typename T>
  std::span<T> write() const {
    return typed<T>(true);
  }

 private:
  friend struct detail::Access;

  template <typename T>
  std::span<T> typed(bool writing) const {
    DType expected = dtype();
    if constexpr (!std::is_same_v<std::remove_cv_t<T>, std::byte>) expected = dtype_of<T>();
    const std::span<std::byte> bytes = host_bytes(expected, writing);
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  std::span<std::byte> host_bytes(DType expected, bool writing) const;
  void release() noexcept;

  detail::TensorState* state_ = nullptr;
};

// Device memory with undefined contents. Any stream may use it; `stream` can without a wait.
TENON_API Tensor empty(const Stream& stream, const Shape& shape, DType dtype = DType::f32);

// Pinned host memory with undefined contents, for asynchronous copies to and from `device`.
// It is never an operator's operand.
TENON_API Tensor empty_pinned(const Device& device, const Shape& shape, DType dtype = DType::f32);

}  // namespace tenon
