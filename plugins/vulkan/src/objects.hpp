// What stands behind the ABI's handles, and the tables that work on them.
#pragma once

#include "profiler.hpp"
#include "shaders.hpp"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"

struct tenon_device {
  tenon_device(const tenon::vulkan::Adapter& adapter, tenon::gpu::DiskCache cache)
      : context(adapter), shaders(context, arguments.layout(), std::move(cache)) {}

  tenon::vulkan::Context context;
  tenon::vulkan::Heap heap{context};
  tenon::vulkan::ArgumentPool arguments{context, heap};
  tenon::vulkan::Shaders shaders;
  tenon::vulkan::Profiler profiler{context};
};

struct tenon_stream : tenon::vulkan::Stream {
  explicit tenon_stream(tenon_device& owner)
      : Stream(owner.context, owner.arguments), device(owner) {}

  // Queues one command of the host's. `list(arguments, steps)` gives its steps.
  template <typename List>
  void queue(std::uint64_t correlation, tenon::vulkan::CommandBuffer::Kind kind, const List& list) {
    auto timing = device.profiler.begin(*this, correlation);
    Batch& batch = next_command(kind);
    steps.clear();
    list(batch.arguments, steps);
    steps.front().after_barrier |= timing.has_value();  // so that times do not overlap
    batch.commands.record(steps);
    device.profiler.end(*this, timing);
  }

  tenon_device& device;
  // Between begin_native and end_native.
  Batch* lent = nullptr;
  std::optional<tenon::vulkan::Profiler::Timing> lent_timing;
};

namespace tenon::vulkan {

extern const tenon_kernels_table kernels_table;
extern const tenon_graph_table graph_table;
extern const tenon_profiler_table profiler_table;
extern const tenon_interop_table interop_table;

}  // namespace tenon::vulkan
