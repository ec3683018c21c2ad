// Cutting a convolution into smaller ones, which fit the caches and keep the threads even.
#pragma once

#include "convolution.hpp"

namespace tenon::cpu {

// The result is `owned`. For the gradient of `x`, the piece computes more: `owned` is the end of
// its `x`, and the rest comes out wrong.
struct Piece {
  Convolution convolution;
  Box owned;
};

// A piece has one set of weights, and one region: some images, or part of one. Only the weights'
// gradient is a sum over pieces, namely over the regions.
class Pieces {
 public:
  Pieces(const Convolution& whole, int threads);

  Index weight_sets() const { return count(group) * count(channel); }
  Index regions() const { return count(0) * count(1) * count(2) * count(batch); }
  Piece at(Index weight_set, Index region) const;

 private:
  // After the three of positions. Channels are a group's, and those of the result.
  enum Axis : std::uint8_t { batch = 3, group, channel, axes };

  Index count(int axis) const { return divide_up(extents_[axis], steps_[axis]); }
  bool halve_weights();
  bool halve_region();
  double weights() const;
  double data() const;

  const Convolution& whole_;
  std::array<Index, axes> extents_, steps_;
};

}  // namespace tenon::cpu
