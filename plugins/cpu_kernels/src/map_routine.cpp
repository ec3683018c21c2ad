#include "map_routine.hpp"

#include <map>

#include "tenon/hal/prepare.hpp"

namespace tenon::cpu {
namespace {

namespace map = hal::operators::map;
using Id = Routine::Id;

std::uint64_t bits_of_constant(const map::Node& node) {
  if (node.type == TENON_F64)
    return std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(node.payload)});
  if (node.type == TENON_BOOL) return node.payload != 0 ? 1 : 0;
  return static_cast<std::uint64_t>(std::int64_t{static_cast<std::int32_t>(node.payload)});
}

// Adds to a routine what its outputs need, each value once.
class Decoder {
 public:
  Decoder(Routine& routine, const map::Program& program,
          std::span<const tenon_operand_type* const> inputs, std::uint32_t rank)
      : routine_(routine), program_(program), inputs_(inputs), rank_(rank) {
    routine_.values.push_back({});
  }

  // A value that a step makes, and that no other output has.
  Id result(map::Source source, tenon_dtype dtype) {
    Id id = converted(value_of(source, program_.size), dtype);
    const bool is_made = std::ranges::count(routine_.steps, id, &Routine::Step::result) != 0;
    if (!is_made || std::ranges::count(results_, id) != 0) {
      id = add_step(conversion_step(dtype, dtype), {id}, dtype, 1);
    }
    return results_.emplace_back(id);
  }

 private:
  Id add_value(tenon_dtype dtype) {
    routine_.values.push_back({.dtype = dtype, .size = hal::element_size(dtype)});
    return static_cast<Id>(routine_.values.size() - 1);
  }

  Id add_step(StepFunction function, std::array<Id, 3> sources, tenon_dtype dtype, Index cost) {
    routine_.cost += cost;
    return routine_.steps.emplace_back(Routine::Step{function, sources, add_value(dtype)}).result;
  }

  Id port(int operand, int axis, tenon_dtype dtype) {
    for (const Routine::Port& known : routine_.ports) {
      if (known.operand == operand && known.axis == axis &&
          routine_.values[known.value].dtype == dtype) {
        return known.value;
      }
    }
    return routine_.ports.emplace_back(Routine::Port{add_value(dtype), operand, axis}).value;
  }

  Id converted(Id id, tenon_dtype to) {
    const tenon_dtype from = routine_.values[id].dtype;
    if (from == to) return id;
    if (const tenon_dtype next = first_conversion(from, to); next != to) {
      return converted(converted(id, next), to);
    }
    Id& known = conversions_[{id, to}];
    if (known == 0) known = add_step(conversion_step(from, to), {id}, to, 1);
    return known;
  }

  // Only the first `nodes` nodes may be named.
  Id value_of(map::Source source, std::size_t nodes) {
    if (source >= map::first_node) {
      const std::size_t node = source - map::first_node;
      if (node >= nodes) hal::decline("a source is not an earlier node");
      if (nodes_[node] == 0) nodes_[node] = decode(node);
      return nodes_[node];
    }
    const auto input = static_cast<std::size_t>(source - map::first_input);
    if (input >= inputs_.size() || inputs_[input] == nullptr) hal::decline("a source is absent");
    return port(static_cast<int>(input), 0, inputs_[input]->dtype);
  }

  Id decode(std::size_t place) {
    const map::Node& node = program_.nodes[place];
    if (node.op > Op::gelu_tanh || hal::element_size(node.type) == 0)
      hal::decline("a node is unknown");
    if (node.op == Op::constant) {
      Routine::Constant& constant = routine_.constants.emplace_back();
      constant.copies.fill(bits_of_constant(node), hal::element_size(node.type));
      return constant.value = add_value(node.type);
    }
    if (node.op == Op::scalar && node.payload < hal::max_scalars) {
      return routine_.scalars
          .emplace_back(Routine::Scalar{add_value(node.type), static_cast<int>(node.payload)})
          .value;
    }
    if (node.op == Op::index && node.payload < rank_ &&
        hal::contains(map::types::integers, node.type)) {
      return port(-1, static_cast<int>(node.payload), node.type);
    }
    std::array<Id, 3> sources{};
    for (int i = 0; i < map::facts_of(node.op).sources; ++i) {
      const bool is_condition = node.op == Op::select && i == 0;
      sources[i] =
          converted(value_of(node.source(i), place), is_condition ? TENON_BOOL : node.type);
    }
    if (node.op == Op::cast) return sources[0];
    for (const auto& [find, cost] :
         {std::pair{&arithmetic_step, 1}, {function_step, 4}, {scalar_step, 32}}) {
      if (const StepFunction step = find(node.op, node.type))
        return add_step(step, sources, node.result(), cost);
    }
    hal::decline("a node is not valid");
  }

  Routine& routine_;
  const map::Program& program_;
  std::span<const tenon_operand_type* const> inputs_;
  std::uint32_t rank_;
  std::array<Id, map::max_nodes> nodes_{};
  std::map<std::pair<Id, tenon_dtype>, Id> conversions_;
  std::vector<Id> results_;
};

void trace_causes(Routine& routine) {
  for (std::size_t id = 1; id < routine.values.size(); ++id)
    routine.values[id].causes = Routine::start;
  for (std::size_t i = 0; i < routine.ports.size(); ++i) {
    routine.values[routine.ports[i].value].causes |= Routine::Causes{1} << i;
  }
  for (const Routine::Step& step : routine.steps) {
    for (const Id source : step.sources)
      routine.values[step.result].causes |= routine.values[source].causes;
  }
}

// A port keeps its place. Another value's is free again after its last use.
void assign_places(Routine& routine) {
  std::vector<int> last_use(routine.values.size()), made_by(routine.values.size());
  for (int i = 0; i < std::ssize(routine.steps); ++i) {
    for (const Id source : routine.steps[i].sources) last_use[source] = i;
    made_by[routine.steps[i].result] = i;
  }
  const auto new_place = [&](Routine::Value& value) {
    value.place = std::exchange(routine.element_bytes, routine.element_bytes + value.size);
  };
  for (std::size_t i = 0; i < routine.ports.size(); ++i) {
    Routine::Port& port = routine.ports[i];
    port.step = (i < routine.read_ports ? last_use : made_by)[port.value];
    last_use[port.value] = -1;
    if (i < routine.read_ports) new_place(routine.values[port.value]);
  }
  for (const Routine::Constant& constant : routine.constants) last_use[constant.value] = -1;
  for (const Routine::Scalar& scalar : routine.scalars) last_use[scalar.value] = -1;
  std::map<int, std::vector<int>> free_places;  // by size
  for (int i = 0; i < std::ssize(routine.steps); ++i) {
    for (const Id source : routine.steps[i].sources) {
      if (source == 0 || last_use[source] != i) continue;
      last_use[source] = -1;
      free_places[routine.values[source].size].push_back(routine.values[source].place);
    }
    Routine::Value& result = routine.values[routine.steps[i].result];
    if (std::vector<int>& places = free_places[result.size]; places.empty()) {
      new_place(result);
    } else {
      result.place = places.back();
      places.pop_back();
    }
  }
}

}  // namespace

Routine::Routine(const map::Program& program, std::span<const tenon_operand_type* const> operands,
                 int first_output) {
  if (operands[first_output] == nullptr) hal::decline("there is no output");
  Decoder decoder(*this, program, operands.first(first_output), operands[first_output]->rank);
  std::vector<Port> outputs;
  for (int i = first_output; i < std::ssize(operands); ++i) {
    if (operands[i] == nullptr) continue;
    outputs.push_back(
        {decoder.result(program.results.at(i - first_output), operands[i]->dtype), i});
  }
  read_ports = ports.size();
  ports.insert(ports.end(), outputs.begin(), outputs.end());
  trace_causes(*this);
  assign_places(*this);
  const tenon_dtype dtype = values[outputs[0].value].dtype;
  only_moves = steps.size() == 1 && read_ports == 1 && ports[0].operand >= 0 &&
               steps[0].function == conversion_step(dtype, dtype);
}

}  // namespace tenon::cpu
