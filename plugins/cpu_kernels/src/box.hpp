// The operands of a convolution, and copies of them.
#pragma once

#include <array>
#include <optional>

#include "rows.hpp"

namespace tenon::cpu {

// An operand with three axes of positions, of which the first are 1 where it has fewer.
struct Box {
  static constexpr int rank = 5;
  using Numbers = std::array<Index, rank>;

  std::byte* data;
  tenon_dtype dtype;
  Numbers shape, strides;

  Index count() const { return shape[0] * shape[1] * shape[2] * shape[3] * shape[4]; }
  Box range(int axis, Index first, Index count) const {
    Box part = *this;
    part.data += count > 0 ? first * strides[axis] * hal::element_size(dtype) : 0;
    part.shape[axis] = count;
    return part;
  }
  bool channels_last() const { return shape[1] > 1 && strides[1] == 1; }
};

// f32, with no gaps.
Box dense(float* data, const Box::Numbers& shape, bool channels_last);
Box new_box(const Box& like, Scratch& scratch);

// The same elements, if they are f32, lie with channels first or last, and have no gaps along the
// innermost axis. Axes of extent 1 get the strides that this order implies.
std::optional<Box> as_it_lies(Box box);

void copy(const Box& source, const Box& target);

}  // namespace tenon::cpu
