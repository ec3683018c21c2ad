// Schemas of the operators that make and move data.
#pragma once

#include "tenon/hal/operators/arithmetic.hpp"

namespace tenon::hal::operators {

namespace fill {
inline constexpr OperandSchema operands[]{{"out", Access::write, dtypes::any, "*"}};
inline constexpr ScalarSchema scalars[]{{"bits", true}};
inline constexpr Schema schema{.name = "fill",
                               .meaning = "Sets every element to the low bytes of `bits`.",
                               .operands = operands,
                               .scalars = scalars,
                               .cost = per_element<0>};
}  // namespace fill

namespace copy {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::any, "*"},
                                          {"out", Access::write, dtypes::any, "*"}};
constexpr const char* rule(const RuleInput& in) {
  const bool castable =
      contains(dtypes::castable, in.dtype(0)) && contains(dtypes::castable, in.dtype(1));
  return castable || in.dtype(0) == in.dtype(1)
             ? nullptr
             : "only bool, integers, f16, bf16, f32 and f64 can be cast";
}
inline constexpr Schema schema{
    .name = "copy",
    .meaning =
        "Copies between any layouts; with one dtype, bit for bit. A cast to a float rounds to "
        "nearest even (to f16 and bf16 by way of f32). A float becomes an integer by truncation, "
        "saturating, with NaN as 0. An integer wraps into a narrower one. A cast to bool is "
        "`x != 0`.",
    .operands = operands,
    .rule = rule,
    .cost = per_element<0>};
}  // namespace copy

constexpr const char* same_or_floats(tenon_dtype a, tenon_dtype b) {
  return a == b || (contains(dtypes::floats, a) && contains(dtypes::floats, b))
             ? nullptr
             : "the rows and the table must have one dtype, or both be f16, bf16 or f32";
}

namespace gather {
inline constexpr OperandSchema operands[]{{"table", Access::read, dtypes::any, "RW"},
                                          {"ids", Access::read, dtypes::i32, "N"},
                                          {"out", Access::write, dtypes::any, "NW"}};
constexpr const char* rule(const RuleInput& in) { return same_or_floats(in.dtype(0), in.dtype(2)); }
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"an id must be at least 0 and below {}", {in.extent(0, 0)}};
}
inline constexpr Schema schema{
    .name = "gather",
    .meaning = "`out[n] = table[ids[n]]`. An id outside [0, R) is a bad index, and gives zeros.",
    .operands = operands,
    .rule = rule,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = part_of_table<0, 2>};
}  // namespace gather

namespace scatter {
inline constexpr OperandSchema operands[]{{"rows", Access::read, dtypes::any, "NW"},
                                          {"ids", Access::read, dtypes::i32, "N"},
                                          {"table", Access::update, dtypes::any, "RW"}};
inline constexpr AttributeSchema attributes[]{{"add"}};
inline constexpr ScalarSchema scalars[]{{"skip_id", true}};
constexpr const char* rule(const RuleInput& in) {
  if (in.attributes[0] != 0 && !contains(dtypes::floats, in.dtype(2))) {
    return "adding needs a table of f16, bf16 or f32";
  }
  return same_or_floats(in.dtype(0), in.dtype(2));
}
constexpr ValidData valid_data(const RuleInput& in, std::span<const tenon_scalar>) {
  return {"an id must be at least 0 and below {}", {in.extent(2, 0)}};
}
inline constexpr Schema schema{
    .name = "scatter",
    .meaning =
        "`table[ids[n]] = rows[n]`, or `+=` with `add`, in order of n: duplicates add up, or the "
        "last wins. Rows whose id is `skip_id` are left out. Any other id outside [0, R) is a bad "
        "index.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule,
    .checks_data = true,
    .valid_data = valid_data,
    .cost = part_of_table<2, 0>};
}  // namespace scatter

namespace random {
inline constexpr OperandSchema operands[]{{"state", Access::read, dtypes::i64, "2"},
                                          {"out", Access::write, dtypes::floats, "*"}};
inline constexpr AttributeSchema attributes[]{{"normal"}};
inline constexpr ScalarSchema scalars[]{{"scale"}, {"offset"}};
inline constexpr Schema schema{
    .name = "random",
    .meaning =
        "`out = scale * r + offset`. `state` is a seed and a counter. Element i, in row-major "
        "order, takes word i % 4 of Philox4x32-10 with the seed as key and (i / 4, counter) as "
        "counter, low words first; `u = (word >> 8) / 2^24`. Then r is u, or with `normal` each "
        "pair (u0, u1) gives `sqrt(-2 ln(1 - u0))` times `cos(2 pi u1)` and `sin(2 pi u1)`.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars};
}  // namespace random

namespace sample {
inline constexpr OperandSchema operands[]{
    {"logits", Access::read, dtypes::floats, "BV"}, {"temperature", Access::read, dtypes::f32, "B"},
    {"top_k", Access::read, dtypes::i32, "B"},      {"top_p", Access::read, dtypes::f32, "B"},
    {"seed", Access::read, dtypes::i64, "B"},       {"counter", Access::read, dtypes::i64, "B"},
    {"token", Access::write, dtypes::i32, "B"}};
inline constexpr Schema schema{
    .name = "sample",
    .meaning =
        "Draws a token for each row. NaN counts as -inf, and a row with nothing above -inf gives "
        "-1. A temperature that is not above 0, or a logit of +inf, gives the argmax. Otherwise "
        "tokens are ranked by logit, ties to the lower index, with weights "
        "`exp((logit - max) / temperature)`. The first `top_k` are kept (all if it is 0 or less), "
        "and of those the fewest, at least one, that hold `top_p` of their weight (all if it is 1 "
        "or more). The token is the first kept one, by index, at which the running weight exceeds "
        "u times the kept weight; u is element 0 of `random` for the row's seed and counter.",
    .operands = operands,
    .rule = argmax::rule};
}  // namespace sample

}  // namespace tenon::hal::operators
