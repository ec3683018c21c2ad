// Cutting the elements of a launch of `map` into tiles.
#pragma once

#include "arguments.hpp"
#include "map_routine.hpp"

namespace tenon::cpu {

// The axes are in the order of the first output's strides, innermost first, with no extents of 1,
// and merged where every port allows it. A tile is some rows: a range of axis 0 at each of a range
// of `row_axis`. There are at least two axes.
struct Tiling {
  Tiling(const Routine& routine, const Operand* operands);

  // The most bytes that a tile's values take.
  static constexpr Index most_bytes = Routine::max_values * sizeof(Chunk);

  int rank = 0;
  Index elements = 1;
  Index shape[hal::max_rank];
  Index strides[hal::max_rank][Routine::max_ports];  // an index has 1 along its axis, and else 0

  int row_axis = 1;
  Index width, rows;  // of a whole tile

 private:
  void find_axes(const Routine& routine, const Operand* operands);
  void choose_tile(const Routine& routine);
  int crossing_axis(const Routine& routine) const;
};

}  // namespace tenon::cpu
