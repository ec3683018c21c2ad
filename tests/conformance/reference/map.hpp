// Programs of `map`, for any test: written node by node, or drawn at random. `reference` runs them.
#pragma once

#include "tenon/hal/operators/map.hpp"
#include "tool/inputs.hpp"

namespace tenon::conform {

using hal::operators::map::Op;
using hal::operators::map::Source;

// Whether a node with exact sources has one right result.
bool is_exact(Op op, tenon_dtype type);
// Whether the reference can bound a float node's error when its sources have one. If not, it lets
// such a node have any value.
bool carries_errors(Op op);

// A call of `map` in the making.
class MapCall {
 public:
  Source input(Array array);
  // Leaves the next input absent.
  void skip_input() { ++inputs_; }
  Source node(Op op, tenon_dtype type, Source a, Source b = 0, Source c = 0);
  Source constant(tenon_dtype type, double value);
  // The scalar's low bytes are the one element of `value`, and the others are not zero.
  Source scalar(const Array& value);
  Source index(tenon_dtype type, std::uint32_t axis);
  void output(Source source, Array array);

  std::size_t nodes() const { return program_.size; }
  bool has_spare_scalar() const { return scalars_.size() < hal::max_scalars; }
  Call call() const;

 private:
  Source add(hal::operators::map::Node node);

  std::vector<Array> operands_{hal::operators::map::schema.operands.size()};
  std::size_t inputs_ = 0;
  std::size_t outputs_ = 0;
  std::vector<tenon_scalar> scalars_;
  hal::operators::map::Program program_;
};

// Values of that dtype at which functions change their ways.
Array edge_values(tenon_dtype dtype);

// A program of any length over operands of that shape and of any dtypes. It feeds inexact values
// only to nodes that carry errors, so nearly every element of its outputs is checked.
Call random_map(Inputs& in, const Shape& shape);

}  // namespace tenon::conform
