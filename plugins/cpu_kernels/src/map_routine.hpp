// A program of `map`, decoded into steps over numbered values.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "map_steps.hpp"
#include "tenon/hal/kernels.h"

namespace tenon::cpu {

// A chunk of the largest elements.
struct alignas(64) Chunk {
  std::uint64_t words[chunk];

  // With copies of the low `size` bytes of `bits`.
  void fill(std::uint64_t bits, int size) {
    constexpr std::uint64_t all = ~std::uint64_t{0};
    const std::uint64_t word = size == 4   ? (bits & 0xffffffff) * (all / 0xffffffff)
                               : size == 2 ? (bits & 0xffff) * (all / 0xffff)
                               : size == 1 ? (bits & 0xff) * (all / 0xff)
                                           : bits;
    std::fill_n(words, chunk / 2, word);
    if (size == 8) std::fill_n(words + chunk / 2, chunk / 2, word);
  }
};

struct Routine {
  // A node makes at most 4 values, an input 2 and an output 4.
  static constexpr std::size_t max_values = 4 * hal::operators::map::max_nodes + 48;
  // The inputs, an index of each type along each axis, and the outputs.
  static constexpr std::size_t max_ports =
      hal::operators::map::max_inputs + 2 * hal::max_rank + hal::operators::map::max_outputs;

  using Id = std::uint8_t;  // of a value; 0 is none
  // Bit i stands for port i, and the highest for the start of a launch.
  using Causes = std::uint64_t;
  static constexpr Causes start = Causes{1} << 63;

  struct Value {
    tenon_dtype dtype;
    int size;
    Causes causes;  // what may change it
    // A tile's elements lie at this times the tile's capacity. Values that are never alive together
    // may have one place.
    int place;
  };
  // What is walked along with the elements: an operand, or the index along an axis.
  struct Port {
    Id value;
    int operand;  // -1 for an index
    int axis;
    int step;  // an output's comes from this step, and an input is not read after this one
  };
  struct Step {
    StepFunction function;
    std::array<Id, 3> sources;
    Id result;
  };
  struct Constant {
    Chunk copies;
    Id value;
  };
  struct Scalar {
    Id value;
    int number;
  };

  // The operands from `first_output` on are the outputs. Declines a program that is not valid.
  Routine(const hal::operators::map::Program& program,
          std::span<const tenon_operand_type* const> operands, int first_output);

  std::vector<Value> values;
  std::vector<Port> ports;  // the outputs come last
  std::size_t read_ports = 0;
  std::vector<Constant> constants;
  std::vector<Scalar> scalars;
  std::vector<Step> steps;
  int element_bytes = 0;    // of all the places
  Index cost = 0;           // of an element, in simple passes
  bool only_moves = false;  // it copies one input's bits to one output
};

}  // namespace tenon::cpu
