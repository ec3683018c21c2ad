// Where a call's operands lie in memory, and what `prepare` is told of that.
#pragma once

#include <utility>

#include "tool/array.hpp"

namespace tenon::conform {

enum class Placement : std::uint8_t {
  contiguous,
  offset,      // contiguous, at a view offset that spoils any vector alignment
  aligned,     // gaps between rows, each of which starts at a multiple of 16 bytes
  padded,      // odd gaps between rows
  strided,     // gaps between elements
  transposed,  // the dimensions lie in reverse order
  broadcast,   // stride 0 wherever a read operand repeats itself
  mixed,       // one of the above for each operand, at times prepared as a more general class
};

// An operand that has a layout of its own keeps it.
struct Arrangement {
  Placement placement = Placement::contiguous;
  std::vector<std::pair<int, int>> in_place{};  // a written operand, and the read one that it is
  std::uint64_t seed = 0;
};

// By operand.
std::vector<Layout> lay_out(const Call& call, const Arrangement& arrangement);

// The elements from the first to the last, gaps included.
Index span_of(const Shape& shape, const Shape& strides);

// All but `shape`, for a device with those traits.
tenon_operand_type operand_type(const Array& array, const Layout& layout, std::uint64_t traits);

// Each operand's strides and view offset, a line each.
std::string layout_text(const Call& call, const Arrangement& arrangement);

}  // namespace tenon::conform
