// The operators that are programs of `map`. As kernels, they launch faster than their lowerings.
#include "map_routine.hpp"
#include "operators.hpp"
#include "tenon/hal/operators/arithmetic.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::cpu {
namespace {

using hal::operators::map::first_input;
using hal::operators::map::first_node;
using hal::operators::map::Node;

constexpr std::uint32_t sources(std::uint32_t a, std::uint32_t b) { return a | b << 8; }

// The last operand gets the last node.
std::shared_ptr<const void> routine_of(const tenon_signature& signature,
                                       std::initializer_list<Node> nodes) {
  hal::operators::map::Program program;
  for (const Node& node : nodes) program.nodes[program.size++] = node;
  program.results[0] = static_cast<std::uint8_t>(first_node + program.size - 1);
  return std::make_shared<Routine>(program, std::span(signature.operands, signature.operand_count),
                                   static_cast<int>(signature.operand_count) - 1);
}

tenon_dtype dtype_of(const tenon_signature& signature, int operand) {
  if (signature.operands[operand] == nullptr) hal::decline("an operand is absent");
  return signature.operands[operand]->dtype;
}

}  // namespace

std::shared_ptr<const void> prepare_map(const tenon_signature& signature,
                                        std::span<const Index> attributes) {
  return std::make_shared<Routine>(hal::operators::map::Program(attributes),
                                   std::span(signature.operands, signature.operand_count),
                                   hal::operators::map::max_inputs);
}

std::shared_ptr<const void> prepare_fill(const tenon_signature& signature, std::span<const Index>) {
  return routine_of(signature, {{Op::scalar, dtype_of(signature, 0), 0}});
}

std::shared_ptr<const void> prepare_copy(const tenon_signature& signature, std::span<const Index>) {
  return routine_of(signature, {{Op::cast, dtype_of(signature, 1), first_input}});
}

std::shared_ptr<const void> prepare_binary(const tenon_signature& signature,
                                           std::span<const Index> attributes) {
  const tenon_dtype dtype = dtype_of(signature, 0);
  const tenon_dtype type = hal::contains(hal::dtypes::floats, dtype) ? TENON_F32 : dtype;
  return routine_of(signature, {{hal::operators::binary::opcodes[attributes[0]], type,
                                 sources(first_input, first_input + 1)}});
}

std::shared_ptr<const void> prepare_unary(const tenon_signature& signature,
                                          std::span<const Index> attributes) {
  if (attributes[0] != hal::operators::unary::affine) {
    return routine_of(signature,
                      {{hal::operators::unary::opcodes[attributes[0]], TENON_F32, first_input}});
  }
  return routine_of(signature, {{Op::scalar, TENON_F64, 0},
                                {Op::scalar, TENON_F64, 1},
                                {Op::multiply, TENON_F32, sources(first_input, first_node)},
                                {Op::add, TENON_F32, sources(first_node + 2, first_node + 1)}});
}

}  // namespace tenon::cpu
