// The schemas of `sort` and `scan`, which go along one axis in order.
#pragma once

#include "tenon/hal/operators/indexing.hpp"

namespace tenon::hal::operators {

namespace sort {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::reals, any_dimensions},
                                          {"out", Access::write, dtypes::reals, "*"},
                                          {"index", Access::write, dtypes::indices, "*", true}};
inline constexpr AttributeSchema attributes[]{axis_attribute, {"descending"}};
constexpr const char* rule(const RuleInput& in) {
  if (in.dtype(0) != in.dtype(1)) return "x and out must have one dtype";
  if (!agree_off_axis(in.shape(0), in.shape(1), in.attributes[0])) {
    return "x and out must both have the axis, and agree on all other axes";
  }
  const auto axis = static_cast<std::size_t>(in.attributes[0]);
  if (in.extent(1, axis) > in.extent(0, axis))
    return "the axis has fewer values than are asked for";
  return !in.has(2) || can_index(in.dtype(2), in.extent(0, axis))
             ? nullptr
             : "the axis is too long for an i32 index";
}
inline constexpr Schema schema{
    .name = "sort",
    .meaning =
        "Sorts along `axis`, and keeps as many of the first values as `out` has room for; `index` "
        "is where each stood. Equal values keep their order, also when `descending`. Both zeros "
        "are equal, and all NaNs are equal and above every number.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule};
}  // namespace sort

namespace scan {
enum Kind : std::uint8_t { sum = 0, product = 1, minimum = 2, maximum = 3, logsumexp = 4 };
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::reals, "*"},
                                          {"out", Access::write, dtypes::reals, "*"},
                                          {"index", Access::write, dtypes::indices, "*", true}};
inline constexpr AttributeSchema attributes[]{axis_attribute, {"kind", sum, logsumexp}};
constexpr const char* rule(const RuleInput& in) {
  const auto axis = static_cast<std::size_t>(in.attributes[0]);
  const std::int64_t kind = in.attributes[1];
  if (axis >= in.shape(0).size()) return "x lacks the axis";
  if (kind == logsumexp && !contains(dtypes::all_floats, in.dtype(1))) {
    return "a logsumexp is a float";
  }
  if (!in.has(2)) return nullptr;
  if (kind != minimum && kind != maximum) return "only a minimum or a maximum has an index";
  return can_index(in.dtype(2), in.extent(0, axis)) ? nullptr
                                                    : "the axis is too long for an i32 index";
}
inline constexpr Schema schema{
    .name = "scan",
    .meaning =
        "Each element of `out` combines those of `x` along `axis`, up to and with its own. `kind` "
        "0 to 4: sum, product, minimum, maximum, the logarithm of the sum of `exp`. It works in "
        "the "
        "type that `fold` would, or a wider float. A minimum or maximum is NaN from the first NaN "
        "on; `index` is the last place so far that has it.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule,
    .in_place = true};
}  // namespace scan

}  // namespace tenon::hal::operators
