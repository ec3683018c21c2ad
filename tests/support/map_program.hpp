// Writing a program of `map` node by node.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tenon/call.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::testing {

class MapProgram {
 public:
  using Op = hal::operators::map::Op;
  using Source = hal::operators::map::Source;

  static constexpr Source input(int number) {
    return static_cast<Source>(hal::operators::map::first_input + number);
  }

  // `a` is the payload of a node that has no sources.
  Source add(Op op, std::uint32_t a, Source b = 0, Source c = 0, tenon_dtype type = TENON_F32) {
    program_.nodes.at(program_.size) = {op, type, a | b << 8 | c << 16};
    return static_cast<Source>(hal::operators::map::first_node + program_.size++);
  }
  Source constant(float value) { return add(Op::constant, std::bit_cast<std::uint32_t>(value)); }

  // The call that runs it with these operands. Output i gets `results[i]`.
  auto bind(const Stream& stream, std::vector<Tensor> inputs, const std::vector<Source>& results,
            const std::vector<Tensor>& outputs) {
    namespace map = hal::operators::map;
    program_.results = {};
    for (std::size_t i = 0; i < results.size(); ++i) program_.results.at(i) = results[i];
    Attributes attributes;
    for (const std::int64_t value : program_.attributes()) {
      attributes.emplace_back(map::attributes[attributes.size()].name, value);
    }
    inputs.resize(map::max_inputs);
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    inputs.resize(map::max_inputs + map::max_outputs);
    return [stream, operands = std::move(inputs),
            call = PreparedCall(stream.device(), "map", attributes),
            scalars = std::vector<Scalar>(hal::max_scalars, std::int64_t{0})] {
      call(stream, operands, scalars);
    };
  }

 private:
  hal::operators::map::Program program_;
};

}  // namespace tenon::testing
