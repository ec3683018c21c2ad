#include "box.hpp"

namespace tenon::cpu {
namespace {

// The axes, outermost first.
constexpr std::array<int, Box::rank> order_of(bool channels_last) {
  return channels_last ? std::array{0, 2, 3, 4, 1} : std::array{0, 1, 2, 3, 4};
}

}  // namespace

Box dense(float* data, const Box::Numbers& shape, bool channels_last) {
  Box box{reinterpret_cast<std::byte*>(data), TENON_F32, shape, {}};
  const auto order = order_of(channels_last);
  Index stride = 1;
  for (int i = Box::rank - 1; i >= 0; stride *= shape[order[i--]]) box.strides[order[i]] = stride;
  return box;
}

Box new_box(const Box& like, Scratch& scratch) {
  return dense(scratch.take(like.count()), like.shape, like.channels_last());
}

std::optional<Box> as_it_lies(Box box) {
  constexpr Index widest_span = 1 << 28;  // oneDNN's code has 32-bit offsets
  if (box.dtype != TENON_F32) return {};
  const auto order = order_of(box.channels_last());
  Index span = 1;
  for (int i = Box::rank - 1; i >= 0; --i) {
    Index& stride = box.strides[order[i]];
    if (box.shape[order[i]] == 1) stride = span;
    if (stride < span || stride > widest_span || (span == 1 && stride != 1)) return {};
    span = stride * box.shape[order[i]];
  }
  return span <= widest_span ? std::optional(box) : std::nullopt;
}

void copy(const Box& source, const Box& target) {
  Box::Numbers shape, from, to;
  for (int i = 0; const int axis : order_of(target.channels_last())) {
    shape[i] = target.shape[axis], from[i] = source.strides[axis], to[i++] = target.strides[axis];
  }
  for_runs({{source.data, source.dtype, Box::rank, shape.data(), from.data()},
            {target.data, target.dtype, Box::rank, shape.data(), to.data()}},
           1, [](const Row* rows, Index n, Index) { copy_row(rows[0], rows[1], n); });
}

}  // namespace tenon::cpu
