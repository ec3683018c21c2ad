// Schemas of the elementwise operators and reductions. Broadcasting reaches a kernel as strides
// of 0.
#pragma once

#include "tenon/hal/operators/map.hpp"

namespace tenon::hal::operators {

namespace binary {
enum Kind : std::uint8_t {
  add = 0,
  subtract = 1,
  multiply = 2,
  divide = 3,
  minimum = 4,
  maximum = 5,
  equal = 6,
  less = 7
};
// The step of `map` for each kind.
inline constexpr map::Op opcodes[]{map::Op::add,    map::Op::subtract, map::Op::multiply,
                                   map::Op::divide, map::Op::minimum,  map::Op::maximum,
                                   map::Op::equal,  map::Op::less};
constexpr bool compares(std::int64_t kind) { return kind == equal || kind == less; }
inline constexpr OperandSchema operands[]{
    {"a", Access::read, dtypes::numbers, "*"},
    {"b", Access::read, dtypes::numbers, "*"},
    {"out", Access::write, dtypes::numbers | dtypes::boolean, "*"}};
inline constexpr AttributeSchema attributes[]{{"kind", add, less}};
constexpr const char* rule(const RuleInput& in) {
  const auto goes_with_a = [&](std::size_t operand) {
    return contains(dtypes::floats, in.dtype(0)) ? contains(dtypes::floats, in.dtype(operand))
                                                 : in.dtype(operand) == in.dtype(0);
  };
  if (!goes_with_a(1)) return "a and b must both be floats, or have one integer dtype";
  if (compares(in.attributes[0])) {
    return in.dtype(2) == TENON_BOOL ? nullptr : "a comparison writes bool";
  }
  if (in.attributes[0] == divide && !contains(dtypes::floats, in.dtype(0))) {
    return "only floats can be divided";
  }
  return goes_with_a(2) ? nullptr : "out must be a float for floats, or the integers' dtype";
}
inline constexpr Schema schema{
    .name = "binary",
    .meaning =
        "`kind` 0 to 7: add, subtract, multiply, divide, minimum, maximum, equal, less. Minimum "
        "and maximum pass NaN on. Integers wrap, and are not divided. Comparisons write bool.",
    .operands = operands,
    .attributes = attributes,
    .rule = rule,
    .in_place = true};
}  // namespace binary

namespace select {
inline constexpr OperandSchema operands[]{{"condition", Access::read, dtypes::boolean, "*"},
                                          {"a", Access::read, dtypes::any, "*"},
                                          {"b", Access::read, dtypes::any, "*"},
                                          {"out", Access::write, dtypes::any, "*"}};
constexpr const char* rule(const RuleInput& in) {
  return in.dtype(1) == in.dtype(3) && in.dtype(2) == in.dtype(3)
             ? nullptr
             : "a, b and out must have one dtype";
}
inline constexpr Schema schema{.name = "select",
                               .meaning = "`out = condition ? a : b`, bit for bit.",
                               .operands = operands,
                               .rule = rule,
                               .in_place = true};
}  // namespace select

namespace unary {
enum Kind : std::uint8_t {
  exp = 0,
  log = 1,
  sqrt = 2,
  gelu = 3,
  gelu_tanh = 4,
  silu = 5,
  affine = 6
};
// The step of `map` for each kind but `affine`.
inline constexpr map::Op opcodes[]{map::Op::exp,  map::Op::log,       map::Op::sqrt,
                                   map::Op::gelu, map::Op::gelu_tanh, map::Op::silu};
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "*"},
                                          {"out", Access::write, dtypes::floats, "*"}};
inline constexpr AttributeSchema attributes[]{{"kind", exp, affine}};
inline constexpr ScalarSchema scalars[]{{"scale"}, {"offset"}};
inline constexpr Schema schema{
    .name = "unary",
    .meaning =
        "`kind` 0 to 6: exp, log, sqrt, GELU by erf, GELU by tanh, SiLU, `scale * x + offset`. "
        "Only the last uses the scalars.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .in_place = true};
}  // namespace unary

namespace reduce {
enum Kind : std::uint8_t { sum = 0, max = 1, sum_of_squares = 2 };
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "ANB"},
                                          {"out", Access::write, dtypes::floats, "AB"}};
inline constexpr AttributeSchema attributes[]{{"kind", sum, sum_of_squares}};
inline constexpr Schema schema{
    .name = "reduce",
    .meaning =
        "Reduces over N. `kind` 0 to 2: sum, max, sum of squares. Max passes NaN on. With N = 0 "
        "the sums are 0 and the max is -inf.",
    .operands = operands,
    .attributes = attributes};
}  // namespace reduce

namespace argmax {
inline constexpr OperandSchema operands[]{{"x", Access::read, dtypes::floats, "RN"},
                                          {"out", Access::write, dtypes::i32, "R"}};
constexpr const char* rule(const RuleInput& in) {
  return can_index(TENON_I32, in.extent(0, 1)) ? nullptr : "the rows are too long for an i32 index";
}
inline constexpr Schema schema{
    .name = "argmax",
    .meaning =
        "The index of each row's largest value, ties to the lower index. NaN is passed over, and a "
        "row with nothing else gives -1.",
    .operands = operands,
    .rule = rule};
}  // namespace argmax

}  // namespace tenon::hal::operators
