// The tensors that kernels are given, and ways to rearrange their axes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "gpu_kernels/operator.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::gpu {

using i64 = std::int64_t;
using Axes = std::array<i64, hal::max_rank>;

constexpr i64 ceil_div(i64 count, i64 size) { return (count + size - 1) / size; }
// The least power of two that reaches `count`, but at most `limit`.
constexpr i64 power_of_two(i64 count, i64 limit) {
  return static_cast<i64>(std::bit_ceil(static_cast<std::uint64_t>(std::min(count, limit))));
}

// An operand or a piece of workspace; absent by default. Past its rank, its extents are 1. An axis
// of extent 1 has stride 0.
struct Tensor {
  Address first;
  tenon_dtype dtype = 0;
  std::size_t rank = 0;
  Axes shape{1, 1, 1, 1, 1, 1, 1, 1};
  Axes strides{};

  // Without memory, so that its offsets count its elements in row-major order.
  static Tensor numbering(std::span<const i64> shape);
  // The same shape without memory, so that its offsets are the place along that axis.
  Tensor places(std::size_t axis) const;

  explicit operator bool() const { return dtype != 0; }
  std::span<const i64> extents() const { return {shape.data(), rank}; }
  i64 count() const;

  Tensor transposed(std::size_t a, std::size_t b) const;
  // One more axis, along which the elements repeat.
  Tensor with_axis(std::size_t axis, i64 extent) const;
  // Only the axes whose bits are set.
  Tensor only(std::uint32_t axes) const;
  // That many elements along the axis, from `begin` on.
  Tensor range(std::size_t axis, i64 begin, i64 extent) const;
  // The first element along that axis, repeated.
  Tensor repeated(std::size_t axis, i64 extent) const;
};

// Whether elements that far apart lie closer than those at the other stride. Repeats count as far.
constexpr bool is_closer(i64 stride, i64 other) {
  return stride != 0 && (other == 0 || stride < other);
}

// Rearranges tensors of the first one's shape, from axis `start` on: the axes along which its
// elements lie closest come first, and those that continue each other in all tensors become one.
void simplify(std::span<Tensor> tensors, std::size_t start = 0);

// The same for lines along that axis, which becomes axis 0.
void line_up(std::span<Tensor> tensors, std::size_t axis);

// How threads share out a simplified tensor, as `spot_of` in kernels/tensors.h has it.
struct Spots {
  Spots(const Tensor& tensor, i64 each)
      : lanes(each),
        band(ceil_div(tensor.shape[0], lanes)),
        count(tensor.only(~1U).count() * band) {}

  i64 lanes, band, count;
};

}  // namespace tenon::gpu
