// The schemas of `take` and `put`, which read and write by an index.
#pragma once

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators {

inline constexpr AttributeSchema axis_attribute{"axis", 0, max_rank - 1};

// Whether both have that axis, and the same extents on all others.
constexpr bool agree_off_axis(std::span<const std::int64_t> a, std::span<const std::int64_t> b,
                              std::int64_t axis) {
  if (a.size() != b.size() || axis >= std::ssize(a)) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && i != static_cast<std::size_t>(axis)) return false;
  }
  return true;
}

// Both operators have the index as operand 1, and the axis as attribute 0.
template <std::size_t table>
constexpr ValidData valid_index(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"an index must be at least 0 and below {}",
          {in.extent(table, static_cast<std::size_t>(in.attributes[0]))}};
}
constexpr const char* table_rule(const RuleInput& in) {
  if (in.dtype(0) != in.dtype(2)) return "the table and the values must have one dtype";
  return agree_off_axis(in.shape(0), in.shape(2), in.attributes[0])
             ? nullptr
             : "the table and the index must both have the axis, and agree on all other axes";
}

namespace take {
inline constexpr OperandSchema operands[]{{"table", Access::read, dtypes::any, any_dimensions},
                                          {"index", Access::read, dtypes::indices, "*"},
                                          {"out", Access::write, dtypes::any, "*"}};
inline constexpr AttributeSchema attributes[]{axis_attribute};
inline constexpr Schema schema{
    .name = "take",
    .meaning =
        "Each element of `out` is, bit for bit, that of `table` at the same place, but at `index` "
        "along `axis`. An index outside the axis is a bad index, and gives zeros.",
    .operands = operands,
    .attributes = attributes,
    .rule = table_rule,
    .checks_data = true,
    .valid_data = valid_index<0>,
    .cost = part_of_table<0, 2>};
}  // namespace take

namespace put {
enum Kind : std::uint8_t { set = 0, add = 1, multiply = 2, minimum = 3, maximum = 4 };
inline constexpr OperandSchema operands[]{{"values", Access::read, dtypes::any, "*"},
                                          {"index", Access::read, dtypes::indices, "*"},
                                          {"table", Access::update, dtypes::any, any_dimensions}};
inline constexpr AttributeSchema attributes[]{axis_attribute, {"kind", set, maximum}};
inline constexpr ScalarSchema scalars[]{{"skip_index", true}};
constexpr const char* rule(const RuleInput& in) {
  return in.attributes[1] == set || contains(dtypes::reals, in.dtype(2))
             ? table_rule(in)
             : "a table of this dtype can only be set";
}
inline constexpr Schema schema{
    .name = "put",
    .meaning =
        "Each of the `values` goes to the element of `table` at the same place, but at `index` "
        "along `axis`. `kind` 0 to 4: set it bit for bit, add, multiply, keep the minimum, keep "
        "the "
        "maximum; the last two pass NaN on. Values that meet are applied in their order along the "
        "axis, each result being converted to the table's dtype. Those whose index is `skip_index` "
        "are left out. Any other index outside the axis is a bad index.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule,
    .checks_data = true,
    .valid_data = valid_index<2>,
    .cost = part_of_table<2, 0>};
}  // namespace put

}  // namespace tenon::hal::operators
