// What the simulator's source files give each other.
#pragma once

#include "entry.hpp"
#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/interop.h"
#include "tenon/hal/profiler.h"
#include "tenon/hal/storage.h"

namespace npusim {

extern const tenon_kernels_table kernels_table;
extern const tenon_gc_table gc_table;
extern const tenon_graph_table graph_table;
extern const tenon_profiler_table profiler_table;
extern const tenon_storage_table storage_table;
extern const tenon_interop_table interop_table;
extern const npusim_control_table control_table;

tenon_status allocate(tenon_device* handle, std::int32_t kind, std::uint64_t bytes,
                      tenon_buffer** buffer, void** address);
void deallocate(tenon_device* handle, tenon_buffer* buffer);
// Gives back what the "gc" table has cached.
void trim_cache(Device& device);

// Checks that the range lies in a buffer of the device.
Use use_of(Device& device, const tenon_buffer* buffer, std::uint64_t offset, std::uint64_t bytes,
           bool writes, std::string_view by);

struct Kernel : Object {
  static constexpr Type type = Type::kernel;

  std::uint32_t flags = 0;
  int graphs = 0;  // that hold it
};

// Each checks a command against the contract, and gives the one step that does it.
Work copy_work(Device& device, const tenon_copy* copy);

// Of a tenon_copy or a tenon_launch.
template <typename Growable>
std::uint64_t flags_of(const Growable& command) {
  return TENON_HAS_FIELD(Growable, &command, flags) ? command.flags : 0;
}
Work launch_work(Device& device, const Kernel& kernel, const tenon_launch* launch);

}  // namespace npusim
