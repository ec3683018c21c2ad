// The graph table. A graph is a command buffer that is recorded once, and that batches execute.
#include "objects.hpp"

struct tenon_graph {
  explicit tenon_graph(tenon_device& device)
      : arguments(device.arguments),
        commands(device.context, device.arguments.layout(),
                 tenon::vulkan::CommandBuffer::Kind::graph) {}

  tenon::vulkan::Arguments arguments;
  tenon::vulkan::CommandBuffer commands;
  std::vector<std::vector<tenon::vulkan::Step>> nodes;  // for the profiler
};

namespace tenon::vulkan {
namespace {

using hal::guard;

tenon_status build(tenon_device* device, const tenon_graph_description* description,
                   tenon_graph** result) {
  return guard([&] {
    auto graph = std::make_unique<tenon_graph>(*device);
    graph->commands.begin();
    for (const auto* command : std::span(description->commands, description->command_count)) {
      std::vector<Step>& steps = graph->nodes.emplace_back();
      if (command->copy != nullptr && command->copy->source != nullptr) {
        list_steps(*command->copy, graph->arguments, steps);
      } else if (command->kernel != nullptr) {
        list_steps(device->context.adapter, *command->kernel, *command->launch, graph->arguments,
                   steps);
      } else {
        hal::decline("a command is of an unknown kind");
      }
      graph->commands.record(steps);
      steps.front().after_barrier = true;
    }
    graph->commands.end();
    *result = graph.release();
  });
}

// Node by node, so that each has its times.
void launch_timed(tenon_stream& stream, const tenon_graph& graph, std::uint64_t correlation) {
  Profiler& profiler = stream.device.profiler;
  std::uint32_t queued = 0;
  try {
    for (const std::vector<Step>& steps : graph.nodes) {
      auto timing = profiler.begin(stream, correlation, queued + 1);
      stream.next_command().commands.record(steps);
      ++queued;
      profiler.end(stream, timing);
    }
  } catch (const std::exception& error) {
    if (queued == 0) throw;
    stream.device.context.lose({TENON_DEVICE_LOST, error.what()});
  }
}

tenon_status launch(tenon_stream* stream, tenon_graph* graph, std::uint64_t correlation) {
  return guard([&] {
    if (stream->device.profiler.times(correlation))
      return launch_timed(*stream, *graph, correlation);
    Stream::Batch& batch = stream->next_command();
    batch.commands.execute(graph->commands);
    batch.count += static_cast<std::uint32_t>(graph->nodes.size() - 1);
  });
}

void release(tenon_graph* graph) { delete graph; }

}  // namespace

const tenon_graph_table graph_table{
    .size = sizeof graph_table, .build = build, .launch = launch, .release = release};

}  // namespace tenon::vulkan
