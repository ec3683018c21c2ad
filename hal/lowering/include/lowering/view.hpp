// Strided views of memory that does not exist yet: a call's operands, and temporaries.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tenon/hal/kernels.h"

namespace tenon::lowering {

using Extents = std::vector<std::int64_t>;

std::int64_t product(std::span<const std::int64_t> extents);

// An axis may be negative, and then counts from the end. Nothing is checked.
struct View {
  // Its place among the call's operands, which the recipe's temporaries follow. -1: absent.
  int base = -1;
  tenon_dtype dtype = 0;  // has the size of the base's dtype
  Extents shape;
  Extents strides;
  std::int64_t offset = 0;  // in elements, from the base's first

  static View contiguous(int base, tenon_dtype dtype, const Extents& shape);

  explicit operator bool() const { return base >= 0; }
  friend bool operator==(const View&, const View&) = default;

  int rank() const { return static_cast<int>(shape.size()); }
  std::size_t place(int axis) const { return axis < 0 ? axis + rank() : axis; }
  std::int64_t extent(int axis) const { return shape[place(axis)]; }
  std::int64_t count() const { return product(shape); }

  // `count` indices from `first` on, `step` apart.
  View slice(int axis, std::int64_t first, std::int64_t count, std::int64_t step = 1) const;
  // One index of an axis, which is dropped.
  View select(int axis, std::int64_t index) const;
  // With a new axis of extent 1, which is `axis` of the result.
  View unsqueeze(int axis) const;
  // Axis i of the result is `axes[i]`.
  View permute(const std::vector<int>& axes) const;
  View transpose(int axis_a, int axis_b) const;
  // Repeats extents of 1, and adds leading ones.
  View expand(const Extents& to) const;
  // The same elements in another shape; absent if the strides do not allow it.
  View view(const Extents& to) const;
  // The same bits as another dtype of that size.
  View as(tenon_dtype other) const;
};

}  // namespace tenon::lowering
