// Pooling, resizing and padding all make each output, along one axis, from a few of the inputs.
#pragma once

#include <functional>

#include "dispatch/registry.hpp"

namespace torch_tenon {

struct Taps {
  // Of the i64 numbers of an output and of one of its taps.
  using Function = std::function<Expr(const Expr& output, const Expr& tap)>;

  int64_t inputs;
  int64_t outputs;
  int64_t count;            // for each output
  Function place;           // of the input that the tap reads, which is always inside
  Function weight;          // none means that the one tap is copied
  bool normalises = false;  // whether each output's weights are divided by their sum
};

// One for each of a tensor's last axes.
using AllTaps = std::vector<Taps>;

// Throws unless `x` has channels, perhaps a batch, and that many axes of positions.
void require_positions(const Tensor& x, std::size_t axes);

// What the taps read, with the axis become two: [outputs, count].
View tapped(const View& x, int axis, const Taps& taps);

// Each output is the weighted sum of its taps.
Tensor resample(const Tensor& x, const AllTaps& all);
Tensor resample_backward(const Tensor& grad, const AllTaps& all);

}  // namespace torch_tenon
