#include "convolution.hpp"
#include "matmul.hpp"

namespace tenon::cpu {
namespace {

struct Range {
  Index begin, end;
};

// The windows whose tap lies inside `x`. That of window u is at `u * stride + shift`.
Range windows_inside(const Convolution& c, int axis, Index shift) {
  const auto first_at = [&](Index place) {
    return std::min(divide_up(std::max<Index>(place - shift, 0), c.stride[axis]),
                    c.out.shape[2 + axis]);
  };
  return {first_at(0), first_at(c.x.shape[2 + axis])};
}

// Calls `visit(first, second, d, h)` for each row along the last axis.
template <typename Visit>
void for_rows(const Box& box, const Visit& visit) {
  const Box::Numbers& n = box.shape;
  for (Index i = 0; i < n[0] * n[1] * n[2] * n[3]; ++i) {
    visit(i / n[3] / n[2] / n[1], i / n[3] / n[2] % n[1], i / n[3] % n[2], i % n[3]);
  }
}

std::byte* address(const Box& box, const Box::Numbers& place) {
  Index offset = 0;
  for (int axis = 0; axis < Box::rank; ++axis) offset += place[axis] * box.strides[axis];
  return box.data + offset * hal::element_size(box.dtype);
}

void fill(const Box& box, const float* bias) {
  if (box.count() == 0) return;
  if (!box.channels_last()) {
    return for_rows(box, [&](Index b, Index channel, Index d, Index h) {
      write_all(bias != nullptr ? bias[channel] : 0,
                {address(box, {b, channel, d, h, 0}), box.dtype, box.strides[4]}, box.shape[4]);
    });
  }
  for_rows(box.range(1, 0, 1), [&](Index b, Index, Index d, Index h) {
    for (Index w = 0; w < box.shape[4]; ++w) {
      auto* const channels = reinterpret_cast<float*>(address(box, {b, 0, d, h, w}));
      bias != nullptr ? std::copy_n(bias, box.shape[1], channels)
                      : std::fill_n(channels, box.shape[1], 0.F);
    }
  });
}

// `multiply` is fastest when the result lies by rows.
void multiply_either_way(const Matrix& a, const Matrix& b, const Matrix& out, bool accumulate) {
  if (out.plain()) return multiply({a, b, out, {}, accumulate});
  multiply({b.transposed(), a.transposed(), out.transposed(), {}, accumulate});
}

// `x` and `out` have the same positions, and the weights one tap.
void multiply_rows(Convolution c, bool accumulate) {
  merge_positions(c);
  const Box &x = c.x, &out = c.out;
  const Index inputs = c.weight.shape[1], outputs = c.weight.shape[0] / c.groups;
  Box rows = out;
  rows.shape[1] = c.groups;
  for_rows(rows, [&](Index b, Index group, Index d, Index h) {
    const auto positions = [&](const Box& box, Index channels) {
      return Matrix{address(box, {b, group * channels, d, h, 0}),
                    box.dtype,
                    box.shape[4],
                    channels,
                    box.strides[4],
                    box.strides[1]};
    };
    const Matrix source = positions(x, inputs), target = positions(out, outputs);
    const Matrix weight{address(c.weight, {group * outputs, 0, 0, 0, 0}),
                        c.weight.dtype,
                        outputs,
                        inputs,
                        c.weight.strides[0],
                        c.weight.strides[1]};
    switch (c.pass) {
      case Pass::forward:
        return multiply_either_way(source, weight.transposed(), target, accumulate);
      case Pass::backward_input:
        return multiply_either_way(target, weight, source, accumulate);
      case Pass::backward_weight:
        return multiply_either_way(target.transposed(), source, weight,
                                   accumulate || b + d + h > 0);
    }
  });
}

bool has_long_rows(const Box& out) {
  return out.shape[2] * out.shape[3] == 1 && out.shape[4] >= 32;
}

void add_tap(const Convolution& c, const Convolution::Numbers& tap, bool accumulate) {
  // Short rows make poor products, so what the tap meets is gathered, with zeros for the padding.
  const bool gathers = c.pass != Pass::backward_input && !has_long_rows(c.out);
  Scratch scratch;
  Box::Numbers shape = c.out.shape;
  shape[1] = c.x.shape[1];
  Box all = dense(nullptr, shape, c.x.channels_last());
  if (gathers) all = dense(scratch.take(all.count()), shape, c.x.channels_last());

  Convolution one{c.pass, c.x, c.weight, c.out, nullptr, c.groups, {1, 1, 1}, {1, 1, 1}, {}};
  Box met = all;
  for (int axis = 0; axis < 3; ++axis) {
    const Index shift = tap[axis] * c.dilation[axis] - c.padding[axis];
    const auto [begin, end] = windows_inside(c, axis, shift);
    if (begin >= end) return;
    one.weight = one.weight.range(2 + axis, tap[axis], 1);
    one.x = one.x.range(2 + axis, begin * c.stride[axis] + shift, end - begin);
    one.x.strides[2 + axis] *= end - begin > 1 ? c.stride[axis] : 1;
    Box& trimmed = gathers ? met : one.out;
    trimmed = trimmed.range(2 + axis, begin, end - begin);
  }
  if (gathers) {
    if (met.shape != all.shape) std::fill_n(reinterpret_cast<float*>(all.data), all.count(), 0.F);
    copy(std::exchange(one.x, all), met);
  }
  multiply_rows(one, accumulate);
}

}  // namespace

void merge_positions(Convolution& c) {
  for (int axis = 0; axis < 3; ++axis) {
    if (c.window(axis) != 1 || c.stride[axis] != 1 || c.padding[axis] != 0) return;
  }
  for (const int axis : {3, 2, 0}) {
    const auto merges = [&](const Box& box) {
      return box.shape[axis] == 1 || box.shape[4] == 1 ||
             box.strides[axis] == box.strides[4] * box.shape[4];
    };
    if (!merges(c.x) || !merges(c.out)) return;
    for (Box* box : {&c.x, &c.out}) {
      if (box->shape[4] == 1) box->strides[4] = box->strides[axis];
      box->shape[4] *= std::exchange(box->shape[axis], 1);
    }
  }
}

bool suits_taps(const Convolution& c) {
  const Index channels = std::min(c.weight.shape[1], c.weight.shape[0] / c.groups);
  const bool one_tap = c.window(0) * c.window(1) * c.window(2) == 1;
  if (channels < 32) return false;
  if (has_long_rows(c.out) && one_tap && c.stride[2] == 1) return true;
  if (!c.x.channels_last() || !(one_tap || c.weight.channels_last())) return false;
  if (has_long_rows(c.out)) return true;
  return channels >= 128 && c.out.channels_last() && c.pass != Pass::backward_input;
}

void convolve_by_taps(Convolution c) {
  const bool empty = c.x.count() == 0 || c.out.count() == 0;
  bool one_to_one = !empty && c.bias == nullptr;
  for (int axis = 0; axis < 3; ++axis) {
    one_to_one = one_to_one && c.window(axis) == 1 && c.padding[axis] == 0 &&
                 c.padding_after(axis) == 0 && c.x.shape[2 + axis] == c.out.shape[2 + axis];
  }
  if (!one_to_one) fill(c.result(), c.bias);
  if (empty) return;
  for_rows(c.weight.range(0, 0, 1).range(1, 0, 1), [&](Index, Index, Index d, Index h) {
    for (Index w = 0; w < c.weight.shape[4]; ++w) add_tap(c, {d, h, w}, !one_to_one);
  });
}

}  // namespace tenon::cpu
