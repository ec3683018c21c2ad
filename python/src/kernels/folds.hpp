// What the kernels that reduce have in common.
#pragma once

#include "dispatch/operands.hpp"

namespace torch_tenon {

// No `dims` means all, as it does for most of PyTorch's reductions.
ops::Axes axes_of(const Tensor& self, IntArrayRef dims, bool keepdim);

// Sums in f32 or f64, and keeps the axes. With no axes it only computes the values.
View summed(const Expr& values, const tenon::Shape& axes);

// `ops::put`, but that sums of 16-bit floats are made in f32, where they do not stop growing.
void put_combined(const View& table, int axis, const View& index, const View& values,
                  ops::Combine combine);

// The largest or smallest values over `axes`, and where they are, into tensors that keep the axes.
void pick(const View& x, const tenon::Shape& axes, bool largest, const View& values,
          const View& places);

}  // namespace torch_tenon
