#include "lowering/view.hpp"

#include <functional>
#include <numeric>

namespace tenon::lowering {

std::int64_t product(std::span<const std::int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies{});
}

View View::contiguous(int base, tenon_dtype dtype, const Extents& shape) {
  View result{base, dtype, shape, shape};
  std::exclusive_scan(shape.rbegin(), shape.rend(), result.strides.rbegin(), std::int64_t{1},
                      std::multiplies{});
  return result;
}

View View::slice(int axis, std::int64_t first, std::int64_t count, std::int64_t step) const {
  View result = *this;
  result.shape[place(axis)] = count;
  if (result.count() != 0) result.offset += first * strides[place(axis)];
  result.strides[place(axis)] *= step;
  return result;
}

View View::select(int axis, std::int64_t index) const {
  View result = slice(axis, index, 1);
  const auto at = static_cast<std::ptrdiff_t>(place(axis));
  result.shape.erase(result.shape.begin() + at);
  result.strides.erase(result.strides.begin() + at);
  return result;
}

View View::unsqueeze(int axis) const {
  View result = *this;
  const int at = axis < 0 ? axis + rank() + 1 : axis;
  result.shape.insert(result.shape.begin() + at, 1);
  result.strides.insert(result.strides.begin() + at, 1);
  return result;
}

View View::permute(const std::vector<int>& axes) const {
  View result = *this;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    result.shape[i] = shape[place(axes[i])];
    result.strides[i] = strides[place(axes[i])];
  }
  return result;
}

View View::transpose(int axis_a, int axis_b) const {
  View result = *this;
  std::swap(result.shape[place(axis_a)], result.shape[place(axis_b)]);
  std::swap(result.strides[place(axis_a)], result.strides[place(axis_b)]);
  return result;
}

View View::expand(const Extents& to) const {
  View result{base, dtype, to, Extents(to.size()), offset};
  const std::size_t added = to.size() - shape.size();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == to[added + axis]) result.strides[added + axis] = strides[axis];
  }
  return result;
}

View View::view(const Extents& to) const {
  View result = contiguous(base, dtype, to);
  result.offset = offset;
  if (count() <= 1) return result;
  // From the inside out, each new axis takes its elements from a run of evenly spaced ones.
  std::size_t next = shape.size();
  std::int64_t left = 1, stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      if (shape[--next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != stride * left) return {};
      left *= shape[next];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

View View::as(tenon_dtype other) const {
  View result = *this;
  result.dtype = other;
  return result;
}

}  // namespace tenon::lowering
