// Moving, filling and showing tensors. Each function is a command of its stream, and returns
// without waiting for it unless it says otherwise.
#pragma once

#include <cstdint>
#include <functional>
#include <new>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tenon/tensor.hpp"

namespace tenon {

// Copies `source`, broadcast and cast as needed, into `target`. Either may be pinned or strided.
// `stream` belongs to the device of one of them; between two devices the caller waits for `source`.
// A strided pinned target costs a driver call for each run of neighbouring elements.
TENON_API void copy(const Stream& stream, const Tensor& source, const Tensor& target);

// A new contiguous tensor on the stream's device, with the values of any tensor.
TENON_API Tensor clone(const Stream& stream, const Tensor& source);
// These give `source`, or a view of it, if no copy is needed.
[[nodiscard]] TENON_API Tensor cast(const Stream& stream, const Tensor& source, DType dtype);
[[nodiscard]] TENON_API Tensor contiguous(const Stream& stream, const Tensor& source);
[[nodiscard]] TENON_API Tensor reshape(const Stream& stream, const Tensor& source,
                                       const Shape& shape);

// Sets every element. `value` is rounded to a float dtype, and must fit any other.
TENON_API void fill(const Stream& stream, const Tensor& target, double value);
TENON_API Tensor full(const Stream& stream, const Shape& shape, double value,
                      DType dtype = DType::f32);

// Copies row-major elements from ordinary memory, which is free again when the call returns.
TENON_API void upload_bytes(const Stream& stream, std::span<const std::byte> bytes,
                            const Tensor& target);

// A new device tensor from a vector, array or span.
template <std::ranges::contiguous_range Values>
Tensor upload(const Stream& stream, const Values& values, const Shape& shape) {
  Tensor target = empty(stream, shape, dtype_of<std::ranges::range_value_t<Values>>());
  upload_bytes(stream, std::as_bytes(std::span{values}), target);
  return target;
}

// A new pinned tensor with the values of `source`. Reading it waits for the copy.
TENON_API Tensor download(const Stream& stream, const Tensor& source);

// Copies row-major elements to ordinary memory, and waits for this stream.
TENON_API void download_bytes(const Stream& stream, const Tensor& source,
                              std::span<std::byte> bytes);

// The elements, cast to `T`. Waits for this stream.
template <typename T>
std::vector<T> to_vector(const Stream& stream, const Tensor& source) {
  std::vector<T> values;
  try {
    values.resize(static_cast<std::size_t>(source.element_count()));
  } catch (const std::bad_alloc&) {
    throw Error(
        ErrorCode::out_of_memory,
        "to_vector: the host has no memory for a tensor of shape " + to_string(source.shape()));
  }
  download_bytes(stream, cast(stream, source, dtype_of<T>()),
                 std::as_writable_bytes(std::span{values}));
  return values;
}

template <>
inline std::vector<bool> to_vector<bool>(const Stream& stream, const Tensor& source) {
  const auto bytes = to_vector<std::uint8_t>(stream, cast(stream, source, DType::boolean));
  return {bytes.begin(), bytes.end()};
}

// Shows `message` with the tensor's device, dtype, shape and first values as of this place in the
// stream. The line goes to `sink`, or else stdout, from the thread that runs completion callbacks.
TENON_API void print(const Stream& stream, std::string_view message, const Tensor& tensor,
                     std::function<void(const std::string&)> sink = {});

}  // namespace tenon
