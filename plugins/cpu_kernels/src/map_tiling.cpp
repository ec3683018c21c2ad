#include "map_tiling.hpp"

#include <numeric>

namespace tenon::cpu {
namespace {

// Of the tiles in which an input is transposed.
constexpr Index crossed_width = 32, crossed_rows = 64;

// Rows that are longer make tiles of their own.
constexpr Index short_row = 256;

// A large tile hides what starting a step costs. But a tile should stay in the first-level cache
// from step to step, and memory stands idle unless each operand's turn comes soon again.
Index tile_elements(const Routine& routine, Index elements) {
  if (routine.steps.size() == 1) return 2048;
  Index bytes = 0;
  for (const Routine::Port& port : routine.ports) bytes += routine.values[port.value].size;
  constexpr Index cached_bytes = 16 << 20;
  if (elements * bytes > cached_bytes) return bytes > 8 ? 256 : 512;
  return routine.element_bytes > 24 ? 512 : 1024;
}

}  // namespace

Tiling::Tiling(const Routine& routine, const Operand* operands) {
  find_axes(routine, operands);
  for (; rank < 2; ++rank) {
    shape[rank] = 1;
    for (std::size_t port = 0; port < routine.ports.size(); ++port) strides[rank][port] = 1 - rank;
  }
  if (elements != 0) choose_tile(routine);
}

void Tiling::find_axes(const Routine& routine, const Operand* operands) {
  const Operand& out = operands[routine.ports[routine.read_ports].operand];
  int order[hal::max_rank], count = 0;
  for (int axis = out.rank - 1; axis >= 0; --axis) {
    elements *= out.shape[axis];
    if (out.shape[axis] == 1) continue;
    int place = count++;
    for (; place > 0 && out.strides[order[place - 1]] > out.strides[axis]; --place)
      order[place] = order[place - 1];
    order[place] = axis;
  }
  for (const int axis : std::span(order, count)) {
    bool merges = rank > 0;
    for (std::size_t i = 0; i < routine.ports.size(); ++i) {
      const Routine::Port& port = routine.ports[i];
      strides[rank][i] = port.operand >= 0   ? operands[port.operand].strides[axis]
                         : port.axis == axis ? 1
                                             : 0;
      merges = merges && strides[rank][i] == strides[rank - 1][i] * shape[rank - 1];
    }
    if (merges) {
      shape[rank - 1] *= out.shape[axis];
    } else {
      shape[rank++] = out.shape[axis];
    }
  }
}

// An axis along which an operand's elements lie closer than along axis 0; 0 if there is none.
int Tiling::crossing_axis(const Routine& routine) const {
  for (std::size_t i = 0; i < routine.ports.size(); ++i) {
    int best = 0;
    for (int axis = 1; strides[0][i] > 1 && axis < rank; ++axis) {
      if (strides[axis][i] != 0 && strides[axis][i] < strides[best][i]) best = axis;
    }
    if (best != 0) return best;
  }
  return 0;
}

void Tiling::choose_tile(const Routine& routine) {
  const auto fitting = [&](Index wanted) {
    return wanted * routine.element_bytes <= most_bytes
               ? wanted
               : most_bytes / routine.element_bytes / chunk * chunk;
  };
  const Index capacity = fitting(tile_elements(routine, elements));
  width = std::min(shape[0], capacity);
  rows = 1;
  if (const int axis = crossing_axis(routine); axis != 0) {
    // Each cache line that is read serves many rows.
    const Index crossed = fitting(crossed_width * crossed_rows);
    row_axis = axis;
    width = std::min(
        {shape[0], crossed, std::max(crossed_width, crossed / shape[axis] / chunk * chunk)});
    rows = std::min(shape[axis], crossed / width);
  } else if (shape[1] > 1 && width <= std::min(short_row, capacity / 4)) {
    for (int other = 2; other < rank && width * shape[row_axis] < 2 * chunk; ++other) {
      if (shape[other] > shape[row_axis]) row_axis = other;
    }
    rows = capacity / width;
    // Whole chunks, if it can be.
    const Index unit = chunk / std::gcd(width, chunk);
    rows = std::min(shape[row_axis], rows > unit ? rows / unit * unit : rows);
  }
}

}  // namespace tenon::cpu
