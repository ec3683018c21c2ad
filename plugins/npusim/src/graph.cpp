// The "graph" table. It takes the host at its word about each value's role, as a compiler would.
#include <optional>
#include <span>

#include "tables.hpp"
#include "tenon/hal/prepare.hpp"

namespace npusim {
namespace {

struct Graph : Object {
  static constexpr Type type = Type::graph;

  std::shared_ptr<Work> work = std::make_shared<Work>();
  std::vector<std::shared_ptr<Kernel>> kernels;
  std::size_t stream = 0;  // the number of the one that launches it
};

struct Value {
  std::int32_t role;
  Use whole;
  std::optional<std::size_t> last_command{};
};

std::vector<Value> read_values(Device& device, const tenon_graph_description& description) {
  std::vector<Value> values;
  for (const tenon_graph_value* value : std::span(description.values, description.value_count)) {
    NPUSIM_DEMAND_STRUCT(tenon_graph_value, value, bytes);
    if (value->role < TENON_VALUE_INPUT || value->role > TENON_VALUE_TEMPORARY) {
      hal::decline("a value's role is unknown");
    }
    const bool writes = value->role == TENON_VALUE_OUTPUT || value->role == TENON_VALUE_TEMPORARY;
    values.push_back({value->role, use_of(device, value->buffer, value->offset, value->bytes,
                                          writes, "a graph")});
  }
  return values;
}

// Checks the values that command `number` names against `uses`, which start with its operands'.
void match_values(const tenon_graph_command& command, std::size_t number,
                  const std::vector<Use>& uses, std::vector<Value>& values) {
  auto use = uses.begin();
  const std::size_t count = command.copy != nullptr ? 2 : command.launch->operand_count;
  for (std::size_t i = 0; i < count; ++i) {
    if (command.copy == nullptr) {
      const tenon_tensor* operand = command.launch->operands[i];
      if (operand == nullptr || operand->buffer == nullptr) {
        demand(command.values[i] == TENON_NO_VALUE, "an absent or empty operand has a value");
        continue;
      }
    }
    demand(command.values[i] < values.size(), "an operand has no value");
    Value& value = values[command.values[i]];
    const Touch &whole = value.whole.touch, &part = use->touch;
    demand(value.whole.buffer == use->buffer && whole.begin <= part.begin && part.end <= whole.end,
           "an operand lies outside its value");
    demand(whole.writes || !part.writes, "a command writes an input or a constant");
    value.last_command = number;
    ++use;
  }
}

// A temporary is poisoned after its last command, and a constant is compared with its first look.
void enforce_role(const Value& value, Work& work) {
  std::byte* const data = value.whole.buffer->data + value.whole.touch.begin;
  const std::uint64_t bytes = value.whole.touch.end - value.whole.touch.begin;
  if (value.role == TENON_VALUE_TEMPORARY) {
    work.steps[*value.last_command].afterwards.emplace_back([data, bytes] { poison(data, bytes); });
  } else if (value.role == TENON_VALUE_CONSTANT) {
    const auto first_hash = std::make_shared<std::optional<std::size_t>>();
    work.steps.back().afterwards.emplace_back([data, bytes, first_hash] {
      const std::size_t hash =
          std::hash<std::string_view>{}({reinterpret_cast<const char*>(data), bytes});
      if (!*first_hash) *first_hash = hash;
      demand(*first_hash == hash, "a graph's constant changed between launches");
    });
  } else {
    return;
  }
  work.uses.push_back(value.whole);
}

tenon_status build(tenon_device* handle, const tenon_graph_description* description,
                   tenon_graph** result) {
  return enter<Device>("graph.build", handle, Mode::working, [&](Device& device, Device&) {
    NPUSIM_DEMAND_STRUCT(tenon_graph_description, description, values);
    demand(description->command_count != 0, "the graph has no command");
    if (device.live[static_cast<std::size_t>(Type::graph)] >= device.settings.max_graphs) {
      throw hal::Failure(TENON_OUT_OF_MEMORY, "the simulator has no room for another graph");
    }
    const auto graph = std::make_shared<Graph>();
    Work& work = *graph->work;
    work.is_graph = true;
    std::vector<Value> values = read_values(device, *description);
    Unordered unordered;
    for (const auto* command : std::span(description->commands, description->command_count)) {
      NPUSIM_DEMAND_STRUCT(tenon_graph_command, command, values);
      if (command->copy == nullptr && command->kernel == nullptr) {
        hal::decline("a command is of an unknown kind");
      }
      demand(command->copy == nullptr || command->kernel == nullptr,
             "a command is both a launch and a copy");
      if (command->kernel != nullptr) {
        graph->kernels.push_back(find<Kernel>(command->kernel, &device));
        demand((graph->kernels.back()->flags & TENON_KERNEL_GRAPH_SAFE) != 0,
               "a kernel is not graph-safe");
      }
      const Work part = command->copy != nullptr
                            ? copy_work(device, command->copy)
                            : launch_work(device, *graph->kernels.back(), command->launch);
      unordered.add(part.uses, command->copy != nullptr ? flags_of(*command->copy)
                                                        : flags_of(*command->launch));
      match_values(*command, work.steps.size(), part.uses, values);
      work.steps.push_back(part.steps.front());
      work.uses.insert(work.uses.end(), part.uses.begin(), part.uses.end());
    }
    for (const Value& value : values) {
      if (value.last_command) enforce_role(value, work);
    }
    for (const auto& kernel : graph->kernels) ++kernel->graphs;
    ++device.counter(NPUSIM_GRAPH_BUILDS);
    *result = issue<tenon_graph>(device, graph);
  });
}

tenon_status launch(tenon_stream* handle, tenon_graph* launched, std::uint64_t correlation) {
  return enter<Stream>("graph.launch", handle, Mode::working, [&](Stream& stream, Device& device) {
    const auto graph = find<Graph>(launched, &device);
    demand(graph->stream == 0 || graph->stream == stream.number,
           "the graph was launched on another stream before");
    graph->last_use.raise(stream.lane, device.queue_work(stream, graph->work, correlation));
    graph->stream = stream.number;
    ++device.counter(NPUSIM_GRAPH_LAUNCHES);
  });
}

void release(tenon_graph* handle) {
  enter<Graph>("graph.release", handle, Mode::quiet, [](Graph& graph, Device& device) {
    for (const auto& kernel : graph.kernels) --kernel->graphs;
    retire_handle(graph);
    demand(device.seen_finished(graph.last_use), "the host has not seen its last launch finish");
  });
}

}  // namespace

const tenon_graph_table graph_table{
    .size = sizeof graph_table, .build = build, .launch = launch, .release = release};

}  // namespace npusim
