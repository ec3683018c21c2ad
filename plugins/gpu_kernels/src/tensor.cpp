#include "tensor.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace tenon::gpu {

Tensor Tensor::numbering(std::span<const i64> shape) {
  Tensor result{.rank = shape.size()};
  i64 stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    result.shape[axis] = shape[axis];
    result.strides[axis] = shape[axis] == 1 ? 0 : stride;
  }
  return result;
}

Tensor Tensor::places(std::size_t axis) const {
  Tensor result{.rank = rank, .shape = shape};
  result.strides[axis] = shape[axis] == 1 ? 0 : 1;
  return result;
}

i64 Tensor::count() const {
  return std::accumulate(shape.begin(), shape.begin() + rank, i64{1}, std::multiplies());
}

Tensor Tensor::transposed(std::size_t a, std::size_t b) const {
  Tensor result = *this;
  std::swap(result.shape[a], result.shape[b]);
  std::swap(result.strides[a], result.strides[b]);
  return result;
}

Tensor Tensor::with_axis(std::size_t axis, i64 extent) const {
  Tensor result = *this;
  std::shift_right(result.shape.begin() + axis, result.shape.end(), 1);
  std::shift_right(result.strides.begin() + axis, result.strides.end(), 1);
  ++result.rank;
  return result.repeated(axis, extent);
}

Tensor Tensor::only(std::uint32_t axes) const {
  Tensor result{.first = first, .dtype = dtype};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if ((axes >> axis & 1U) == 0) continue;
    result.shape[result.rank] = shape[axis];
    result.strides[result.rank++] = strides[axis];
  }
  return result;
}

Tensor Tensor::range(std::size_t axis, i64 begin, i64 extent) const {
  Tensor result = *this;
  if (dtype != 0) result.first.offset += begin * strides[axis] * hal::element_size(dtype);
  result.shape[axis] = extent;
  if (extent == 1) result.strides[axis] = 0;
  return result;
}

Tensor Tensor::repeated(std::size_t axis, i64 extent) const {
  Tensor result = *this;
  result.shape[axis] = extent;
  result.strides[axis] = 0;
  return result;
}

void simplify(std::span<Tensor> tensors, std::size_t start) {
  const Tensor lead = tensors[0];
  std::array<std::size_t, hal::max_rank> order{};
  std::size_t count = 0;
  for (std::size_t axis = lead.rank; axis-- > start;) {
    if (lead.shape[axis] == 1) continue;
    std::size_t place = count++;
    for (; place > 0 && is_closer(lead.strides[axis], lead.strides[order[place - 1]]); --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }

  std::array<std::size_t, hal::max_rank> kept{};  // the first of each set of axes that become one
  Axes shape = lead.shape;
  std::size_t rank = start;
  for (const std::size_t axis : std::span(order).first(count)) {
    const auto continues = [&](const Tensor& tensor) {
      return tensor.strides[axis] == tensor.strides[kept[rank - 1]] * shape[rank - 1];
    };
    if (rank > start && std::ranges::all_of(tensors, continues)) {
      shape[rank - 1] *= lead.shape[axis];
    } else {
      kept[rank] = axis;
      shape[rank++] = lead.shape[axis];
    }
  }
  for (Tensor& tensor : tensors) {
    const Axes strides = tensor.strides;
    tensor.rank = rank;
    for (std::size_t axis = start; axis < lead.rank; ++axis) {
      tensor.shape[axis] = axis < rank ? shape[axis] : 1;
      tensor.strides[axis] = axis < rank ? strides[kept[axis]] : 0;
    }
  }
}

void line_up(std::span<Tensor> tensors, std::size_t axis) {
  for (Tensor& tensor : tensors) tensor = tensor.transposed(0, axis);
  simplify(tensors, 1);
}

}  // namespace tenon::gpu
