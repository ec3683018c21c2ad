// Recorded commands as calls of `map`, and several such calls as one.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "operators/commands/recorder.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::detail {

struct Elementwise {
  const Shape& shape() const { return operands[hal::operators::map::max_inputs].shape(); }

  hal::operators::map::Program program;
  std::vector<Tensor> operands;
  std::vector<tenon_scalar> scalars;
};

// The command as one map, if it is one, or a copy, or is lowered to one.
std::optional<Elementwise> as_map(const Recorded& command);

// One map over `shape` that does what the calls do in turn, and writes only what `is_needed`.
// Nothing if an element would depend on another's place, or if one program cannot hold it all.
std::optional<Elementwise> merged(std::span<const Elementwise* const> calls, const Shape& shape,
                                  const std::function<bool(const Storage&)>& is_needed);

}  // namespace tenon::detail
