// A deliberately broken plugin. It passes every call on to the plugin at BROKEN_BASE, but for the
// one fault that BROKEN_FAULT names.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string_view>
#include <thread>
#include <vector>

#include "tenon/hal/gc.h"
#include "tenon/hal/graph.h"
#include "tenon/hal/operators/map.hpp"
#include "tenon/hal/profiler.h"
#include "tenon/hal/storage.h"

// Seen from outside only in the build that has no version script.
extern "C" __attribute__((visibility("default"))) const int broken_internal_name = 1;

namespace {

const tenon_plugin* base = nullptr;
tenon_device* last_device = nullptr;

bool is(std::string_view fault) { return fault == std::getenv("BROKEN_FAULT"); }

template <typename Table>
const Table& base_table(const char* name) {
  return *static_cast<const Table*>(base->find_table(last_device, name, 1));
}

tenon_status describe_device(uint32_t index, const char* const* options, tenon_device_info* info) {
  if (is("overruns_a_shorter_struct")) info->size = sizeof *info;
  const tenon_status status =
      base->describe_device(is("takes_any_index") ? 0 : index, options, info);
  if (is("overstates_its_events") && info->size >= sizeof *info) ++info->max_events;
  return status;
}

tenon_status open_device(uint32_t index, const char* const* options, tenon_device** device) {
  const tenon_status status = base->open_device(index, options, device);
  if (status == TENON_OK) last_device = *device;
  return status;
}

tenon_status allocate(tenon_device* device, int32_t kind, uint64_t bytes, tenon_buffer** buffer,
                      void** address) {
  if (is("lets_a_size_wrap")) bytes = (bytes + 255) / 256 * 256 + 256;
  if (is("fails_without_a_word") && bytes > UINT32_MAX) return TENON_OUT_OF_MEMORY;
  return base->allocate(device, kind, bytes, buffer, address);
}

void deallocate(tenon_device* device, tenon_buffer* buffer) {
  if (!is("never_frees")) base->deallocate(device, buffer);
}

tenon_status copy(tenon_stream* stream, const tenon_copy* given) {
  tenon_copy command = *given;
  if (is("compares_sizes_for_equality") && command.size != sizeof command) {
    return TENON_INVALID_ARGUMENT;
  }
  if (is("copy_drops_its_offset")) command.source_offset = 0;
  if (is("copy_has_32_bit_offsets")) command.target_offset &= UINT32_MAX;
  if (is("copy_rounds_its_size") && command.bytes > 4) command.bytes &= ~uint64_t{3};
  return base->copy(stream, &command);
}

tenon_status query_event(tenon_event* event) {
  return is("query_says_done_early") ? TENON_OK : base->query_event(event);
}

tenon_status wait_event(tenon_event* event) {
  static int calls = 0;
  // The first waits are for setting up, which is not what the check is about.
  return is("wait_returns_early") && ++calls > 2 ? TENON_OK : base->wait_event(event);
}

tenon_status stream_wait_event(tenon_stream* stream, tenon_event* event) {
  if (is("crashes")) std::raise(SIGSEGV);
  if (is("exits")) std::exit(0);
  while (is("hangs")) pause();
  return is("ignores_a_stream_wait") ? TENON_OK : base->stream_wait_event(stream, event);
}

tenon_status elapsed_time(tenon_event* start, tenon_event* end, int64_t* nanoseconds) {
  const tenon_status status = base->elapsed_time(start, end, nanoseconds);
  if (is("times_in_microseconds")) *nanoseconds /= 1000;
  return status;
}

const tenon_kernels_table& kernels() { return base_table<tenon_kernels_table>("kernels"); }

// The kernels of a broken variant, which do nothing.
std::set<tenon_kernel*> idle;

bool is_broken_variant(const tenon_operand_type& type) {
  return is((type.classes & TENON_OPERAND_SMALL) != 0 ? "small_variant_is_wrong"
                                                      : "large_variant_is_wrong");
}

tenon_status prepare(tenon_device* device, const tenon_signature* given, tenon_kernel** kernel,
                     uint32_t* flags) {
  using tenon::hal::operators::map::Op;
  tenon_signature signature = *given;
  if (is("knows_only_version_1") && signature.version > 1) return TENON_UNSUPPORTED;
  if (is("takes_any_version")) signature.version = 1;
  std::vector<std::int64_t> attributes(given->attribute_values,
                                       given->attribute_values + given->attribute_count);
  signature.attribute_values = attributes.data();
  if (is("map_has_one_gelu") && static_cast<Op>(attributes[1] & 0xff) == Op::gelu) ++attributes[1];
  if (is("sort_only_ascends")) attributes[1] = 0;
  const tenon_status status = kernels().prepare(device, &signature, kernel, flags);
  const tenon_operand_type* first = signature.operands[0];
  if (status == TENON_OK && first != nullptr && is_broken_variant(*first)) idle.insert(*kernel);
  return status;
}

tenon_status launch(tenon_stream* stream, tenon_kernel* kernel, const tenon_launch* given) {
  if (idle.contains(kernel)) return TENON_OK;
  tenon_launch launch = *given;
  std::vector<const tenon_tensor*> operands(launch.operands,
                                            launch.operands + launch.operand_count);
  std::vector<tenon_scalar> scalars(launch.scalars, launch.scalars + launch.scalar_count);
  const tenon_tensor*& present = *std::ranges::find_if(operands, std::identity());
  tenon_tensor first = *present;
  present = &first;
  launch.operands = operands.data();
  launch.scalars = scalars.data();
  if (is("kernel_drops_its_view_offset")) first.view_offset = 0;
  if (is("kernel_is_slightly_off")) scalars[0].real *= 1.001;
  if (is("first_scalar_is_ignored")) scalars[0] = {};
  if (is("kernel_hides_bad_data")) launch.bad_data_offset += sizeof(tenon_bad_data);
  if (is("kernel_overruns")) {
    // Once in its place, and once an element further on.
    kernels().launch(stream, kernel, given);
    first.view_offset += 8;
  }
  return kernels().launch(stream, kernel, &launch);
}

tenon_status trim(tenon_device* device) {
  return is("trims_nothing") ? TENON_OK : base_table<tenon_gc_table>("gc").trim(device);
}

tenon_status build(tenon_device* device, const tenon_graph_description* given,
                   tenon_graph** graph) {
  tenon_graph_description description = *given;
  if (is("graph_drops_a_command") && description.command_count > 1) --description.command_count;
  return base_table<tenon_graph_table>("graph").build(device, &description, graph);
}

tenon_status stop(tenon_device* device) {
  if (is("profiler_never_stops")) return TENON_OK;
  return base_table<tenon_profiler_table>("profiler").stop(device);
}

tenon_status read_file(tenon_device* device, const tenon_file_transfer* transfer) {
  if (is("storage_moves_the_file_position")) lseek(transfer->file, 0, SEEK_END);
  return base_table<tenon_storage_table>("storage").read(device, transfer);
}

// The base's table, with some slots changed.
template <typename Table, typename Change>
const void* changed(const void* original, Change change) {
  static Table table;
  table = *static_cast<const Table*>(original);
  change(table);
  return &table;
}

const void* find_table(tenon_device* device, const char* name, uint32_t version) {
  const void* table = base->find_table(device, name, is("finds_any_version") ? 1 : version);
  const std::string_view wanted = table == nullptr ? "" : name;
  if (wanted == "kernels") {
    return changed<tenon_kernels_table>(table, [](auto& t) {
      t.prepare = prepare;
      t.launch = launch;
    });
  }
  if (wanted == "gc") return changed<tenon_gc_table>(table, [](auto& t) { t.trim = trim; });
  if (wanted == "graph") return changed<tenon_graph_table>(table, [](auto& t) { t.build = build; });
  if (wanted == "profiler") {
    return changed<tenon_profiler_table>(table, [](auto& t) { t.stop = stop; });
  }
  if (wanted == "storage") {
    return changed<tenon_storage_table>(table, [](auto& t) { t.read = read_file; });
  }
  return table;
}

}  // namespace

const tenon_plugin* tenon_plugin_init(const tenon_host* host) {
  const char* path = std::getenv("BROKEN_BASE");
  void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr || std::getenv("BROKEN_FAULT") == nullptr) {
    host->fail(TENON_UNSUPPORTED, 0, "set BROKEN_BASE to a plugin, and BROKEN_FAULT");
    return nullptr;
  }
  base = reinterpret_cast<decltype(&tenon_plugin_init)>(dlsym(library, "tenon_plugin_init"))(host);
  if (is("starts_a_thread")) std::thread(pause).detach();

  static tenon_plugin plugin;
  plugin = *base;
  // So that it can be loaded beside its base.
  if (const char* name = std::getenv("BROKEN_NAME")) plugin.name = name;
  plugin.describe_device = describe_device;
  plugin.open_device = open_device;
  plugin.allocate = allocate;
  plugin.deallocate = deallocate;
  plugin.copy = is("lacks_a_function") ? nullptr : copy;
  plugin.query_event = query_event;
  plugin.wait_event = wait_event;
  plugin.stream_wait_event = stream_wait_event;
  plugin.elapsed_time = elapsed_time;
  plugin.find_table = find_table;
  if (is("has_another_major_version")) ++plugin.abi_major;
  return &plugin;
}
