// The schema of `map`, and how its programs are written as attributes.
#pragma once

#include <bit>

#include "tenon/hal/schema.hpp"

namespace tenon::hal::operators::map {

inline constexpr std::size_t max_inputs = 12;
inline constexpr std::size_t max_outputs = 4;
inline constexpr std::size_t max_nodes = 32;

// Version 1 has these and no others. `op_facts` says what each does.
// clang-format off
enum class Op : std::uint8_t {
  end, constant, scalar, index, cast, select, philox,
  equal, not_equal, less, less_equal,
  bit_not, bit_and, bit_or, bit_xor, shift_left, shift_right,
  negate, abs, sign, add, subtract, multiply, divide, floor_divide, remainder, fmod,
  minimum, maximum, power, atan2, hypot, copysign,
  floor, ceil, trunc, round, sqrt, rsqrt, exp, exp2, expm1, log, log2, log10, log1p,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh,
  erf, erfc, erfinv, lgamma, sigmoid, silu, gelu, gelu_tanh
};
// clang-format on

// The types in which nodes work.
namespace types {
inline constexpr DTypeSet integers = dtypes::indices;
inline constexpr DTypeSet floats = dtype_set({TENON_F32, TENON_F64});
inline constexpr DTypeSet numbers = integers | floats;
inline constexpr DTypeSet bits = integers | dtypes::boolean;
inline constexpr DTypeSet all = numbers | dtypes::boolean;
}  // namespace types

struct OpFacts {
  std::string_view name;
  int sources = 1;
  DTypeSet types = map::types::floats;
  std::string_view meaning{};  // empty: as C's function of that name
};

// Indexed by Op.
inline constexpr OpFacts op_facts[]{
    {"end", 0, 0, "Ends the program. This attribute and the later ones are 0."},
    {"constant", 0, types::all, "The payload: an f32's bits for a float type, and else an i32."},
    {"scalar", 0, types::all, "The low bytes of the scalar whose number is the payload."},
    {"index", 0, types::integers, "The element's index along the axis that is the payload."},
    {"cast", 1, dtypes::reals, "a, converted."},
    {"select", 3, types::all, "`a ? b : c`, where a is converted to bool."},
    {"philox", 3, dtypes::i64,
     "The 32-bit word, unsigned, of element c of `random` with seed a and counter b."},
    {"equal", 2, types::all, "`a == b`, a bool."},
    {"not_equal", 2, types::all, "`a != b`, a bool."},
    {"less", 2, types::numbers, "`a < b`, a bool."},
    {"less_equal", 2, types::numbers, "`a <= b`, a bool."},
    {"bit_not", 1, types::bits, "`~a`, or `!a` for a bool."},
    {"bit_and", 2, types::bits, "`a & b`"},
    {"bit_or", 2, types::bits, "Each bit that a or b has."},
    {"bit_xor", 2, types::bits, "`a ^ b`"},
    {"shift_left", 2, types::integers, "`a << b`; 0 if b is negative or not below the width."},
    {"shift_right", 2, types::integers,
     "`a >> b`, keeping the sign; 0 or -1 if b is negative or not below the width."},
    {"negate", 1, types::numbers, "`-a`"},
    {"abs", 1, types::numbers, "The magnitude."},
    {"sign", 1, types::numbers, "`(a > 0) - (a < 0)`, so 0 for NaN."},
    {"add", 2, types::numbers, "`a + b`"},
    {"subtract", 2, types::numbers, "`a - b`"},
    {"multiply", 2, types::numbers, "`a * b`"},
    {"divide", 2, types::numbers, "`a / b`. Integers round toward zero."},
    {"floor_divide", 2, types::numbers, "Python's `a // b`; for floats, `a / b` if b is 0."},
    {"remainder", 2, types::numbers, "`fmod`, plus b if that is not 0 and its sign is not b's."},
    {"fmod", 2, types::numbers, "The remainder with the sign of a."},
    {"minimum", 2, types::numbers, "The smaller, or NaN if either is."},
    {"maximum", 2, types::numbers, "The larger, or NaN if either is."},
    {"power", 2, types::numbers,
     "C's `pow`. An integer to a negative power is 0, unless it is 1 or -1."},
    {"atan2", 2},
    {"hypot", 2},
    {"copysign", 2},
    {"floor"},
    {"ceil"},
    {"trunc"},
    {"round", 1, types::floats, "To the nearest integer, ties to even."},
    {"sqrt"},
    {"rsqrt", 1, types::floats, "`1 / sqrt(a)`"},
    {"exp"},
    {"exp2"},
    {"expm1"},
    {"log"},
    {"log2"},
    {"log10"},
    {"log1p"},
    {"sin"},
    {"cos"},
    {"tan"},
    {"asin"},
    {"acos"},
    {"atan"},
    {"sinh"},
    {"cosh"},
    {"tanh"},
    {"asinh"},
    {"acosh"},
    {"atanh"},
    {"erf"},
    {"erfc"},
    {"erfinv", 1, types::floats, "The inverse of `erf`."},
    {"lgamma"},
    {"sigmoid", 1, types::floats, "`1 / (1 + exp(-a))`"},
    {"silu", 1, types::floats, "`a * sigmoid(a)`"},
    {"gelu", 1, types::floats, "GELU by erf."},
    {"gelu_tanh", 1, types::floats, "GELU by tanh."},
};
static_assert(std::size(op_facts) == static_cast<std::size_t>(Op::gelu_tanh) + 1);

constexpr const OpFacts& facts_of(Op op) { return op_facts[static_cast<std::size_t>(op)]; }
constexpr bool compares(Op op) { return op >= Op::equal && op <= Op::less_equal; }
// Whether it has one value throughout a launch. A "one-node" program has any number of these.
constexpr bool is_uniform(Op op) { return op == Op::constant || op == Op::scalar; }

// Where a value comes from: an input or an earlier node. 0 is nowhere.
using Source = std::uint8_t;
inline constexpr Source first_input = 1;
inline constexpr Source first_node = 16;

struct Node {
  Op op = Op::end;
  tenon_dtype type = 0;
  std::uint32_t payload = 0;  // its sources, a byte each from the lowest, if it has any

  constexpr Source source(int i) const { return static_cast<Source>(payload >> (8 * i)); }
  constexpr tenon_dtype result() const { return compares(op) ? TENON_BOOL : type; }

  constexpr std::int64_t encoded() const {
    return static_cast<std::int64_t>(op) | std::int64_t{type} << 8 | std::int64_t{payload} << 16;
  }
  static constexpr Node decode(std::int64_t attribute) {
    return {static_cast<Op>(attribute & 0xff), static_cast<tenon_dtype>((attribute >> 8) & 0xff),
            static_cast<std::uint32_t>(attribute >> 16)};
  }
};

// The attributes, read: `results` and then the nodes.
struct Program {
  std::array<Source, max_outputs> results{};
  std::array<Node, max_nodes> nodes{};
  std::size_t size = 0;

  constexpr Program() = default;
  explicit constexpr Program(std::span<const std::int64_t> attributes) {
    for (std::size_t i = 0; i < max_outputs; ++i) {
      results[i] = static_cast<Source>(attributes[0] >> (8 * i));
    }
    for (; size < max_nodes && attributes[1 + size] != 0; ++size) {
      nodes[size] = Node::decode(attributes[1 + size]);
    }
  }

  constexpr std::array<std::int64_t, 1 + max_nodes> attributes() const {
    std::array<std::int64_t, 1 + max_nodes> all{};
    for (std::size_t i = 0; i < max_outputs; ++i) all[0] |= std::int64_t{results[i]} << (8 * i);
    for (std::size_t i = 0; i < size; ++i) all[1 + i] = nodes[i].encoded();
    return all;
  }
};

constexpr OperandSchema input(std::string_view name) {
  return {name, Access::read, dtypes::reals, "*", true};
}
constexpr OperandSchema output(std::string_view name, bool optional = true) {
  return {name, Access::write, dtypes::reals, "*", optional};
}
constexpr AttributeSchema node(std::string_view name) {
  return {name, 0, (std::int64_t{1} << 48) - 1};
}

inline constexpr OperandSchema operands[]{
    input("in0"),          input("in1"),   input("in2"),   input("in3"),
    input("in4"),          input("in5"),   input("in6"),   input("in7"),
    input("in8"),          input("in9"),   input("in10"),  input("in11"),
    output("out0", false), output("out1"), output("out2"), output("out3")};
inline constexpr AttributeSchema attributes[]{{"results", 0, 0xffffffff},
                                              node("node0"),
                                              node("node1"),
                                              node("node2"),
                                              node("node3"),
                                              node("node4"),
                                              node("node5"),
                                              node("node6"),
                                              node("node7"),
                                              node("node8"),
                                              node("node9"),
                                              node("node10"),
                                              node("node11"),
                                              node("node12"),
                                              node("node13"),
                                              node("node14"),
                                              node("node15"),
                                              node("node16"),
                                              node("node17"),
                                              node("node18"),
                                              node("node19"),
                                              node("node20"),
                                              node("node21"),
                                              node("node22"),
                                              node("node23"),
                                              node("node24"),
                                              node("node25"),
                                              node("node26"),
                                              node("node27"),
                                              node("node28"),
                                              node("node29"),
                                              node("node30"),
                                              node("node31")};
inline constexpr ScalarSchema scalars[]{{"scalar0", true}, {"scalar1", true}, {"scalar2", true},
                                        {"scalar3", true}, {"scalar4", true}, {"scalar5", true},
                                        {"scalar6", true}, {"scalar7", true}};

// Whether `source` is an input that is present, or one of the first `nodes` nodes.
constexpr bool is_known(const RuleInput& in, Source source, std::size_t nodes) {
  if (source >= first_node) return source < first_node + nodes;
  return source >= first_input && source < first_input + max_inputs && in.has(source - first_input);
}

constexpr const char* node_rule(const RuleInput& in, const Node& node, std::size_t place) {
  if (node.op > Op::gelu_tanh) return "a node has an unknown opcode";
  const OpFacts& facts = facts_of(node.op);
  if (!contains(facts.types, node.type)) return "a node has a type that its opcode does not take";
  for (int i = 0; facts.sources != 0 && i < 4; ++i) {
    if (i < facts.sources ? !is_known(in, node.source(i), place) : node.source(i) != 0) {
      return "a node's sources must be inputs that are present or earlier nodes, and no more";
    }
  }
  if (node.op == Op::scalar && node.payload >= max_scalars) return "there are only 8 scalars";
  if (node.op == Op::index) {
    const std::span shape = in.shape(max_inputs);
    if (node.payload >= shape.size()) return "an index node names an axis that is not there";
    if (!can_index(node.type, shape[node.payload])) return "the axis is too long for an i32 index";
  }
  return nullptr;
}

constexpr const char* rule(const RuleInput& in) {
  const Program program(in.attributes);
  for (std::size_t i = 0; i < max_nodes; ++i) {
    if (i >= program.size) {
      if (in.attributes[1 + i] != 0) return "a node follows the end of the program";
    } else if (const char* const broken = node_rule(in, program.nodes[i], i)) {
      return broken;
    }
  }
  for (std::size_t i = 0; i < max_outputs; ++i) {
    const Source source = program.results[i];
    if (in.has(max_inputs + i) ? !is_known(in, source, program.size) : source != 0) {
      return "`results` must name an input or a node for each output that is present, and no other";
    }
  }
  return nullptr;
}

constexpr Cost cost(const RuleInput& in) {
  const Program program(in.attributes);
  double operations = 0;
  for (std::size_t i = 0; i < program.size; ++i) {
    if (program.nodes[i].op > Op::cast) operations += in.count(max_inputs);
  }
  return {operations, in.all_bytes()};
}

inline constexpr Schema schema{
    .name = "map",
    .meaning =
        "Runs a program at each element. A node has its opcode in bits 0 to 7, its type in bits 8 "
        "to 15, and above them a 32-bit payload, or its sources a, b and c, a byte each. Source "
        "1 + i is input i, and 16 + n is the earlier node n. Byte i of `results` is the source of "
        "output i. Each source is converted to the node's type, and each result to its output's "
        "dtype, as `copy` converts. Every node rounds to its type, so none is fused with another. "
        "Integers wrap, and their division or remainder by 0 gives 0. An element's inputs are all "
        "read before its outputs are written.",
    .operands = operands,
    .attributes = attributes,
    .scalars = scalars,
    .rule = rule,
    .in_place = true,
    .cost = cost};

}  // namespace tenon::hal::operators::map
