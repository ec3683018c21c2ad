// The categories and annotations of a trace. Files hold the names, which never change; the numbers
// may. A reader skips names that it does not know.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tenon::profiler {

inline constexpr std::int64_t trace_version = 1;

// The reader refuses a trace that goes past one of these.
inline constexpr std::uint64_t largest_trace = std::uint64_t{64} << 30;
inline constexpr std::size_t largest_packet = 1 << 20;
inline constexpr int deepest_packet = 16;              // messages inside each other
inline constexpr std::size_t deepest_slice = 1 << 20;  // slices that are open on one track
inline constexpr std::size_t most_devices_of_process = 1024;

enum class Kind : std::uint8_t {
  // Slices of a thread.
  span,
  launch,
  host_wait,
  device_sync,
  compile,
  fallback,
  host_step,
  driver_allocation,
  driver_free,
  replay,
  loader_stall,
  save,
  load,
  staging,
  collective,
  // Instants of a thread.
  inserted_wait,
  explicit_wait,
  step,
  memory,
  // Slices of a device's lane.
  kernel,
  upload,
  download,
  device_copy,
  graph,
  graph_node,
  // Instants that describe a device, and the start and end of the recording.
  device,
  recording,
  unknown,
};

inline constexpr auto kind_names = std::to_array<std::string_view>(
    {"span",          "launch",   "host_wait",    "device_sync",
     "compile",       "fallback", "host_step",    "driver_allocation",
     "driver_free",   "replay",   "loader_stall", "save",
     "load",          "staging",  "collective",   "inserted_wait",
     "explicit_wait", "step",     "memory",       "kernel",
     "upload",        "download", "device_copy",  "graph",
     "graph_node",    "device",   "recording"});
static_assert(kind_names.size() == static_cast<std::size_t>(Kind::unknown));

constexpr std::string_view name_of(Kind kind) { return kind_names[static_cast<std::size_t>(kind)]; }
constexpr bool is_work(Kind kind) { return kind >= Kind::kernel && kind <= Kind::graph_node; }
constexpr bool is_copy(Kind kind) { return kind >= Kind::upload && kind <= Kind::device_copy; }

enum class Key : std::uint8_t {
  track,  // the uuid of the stream or device that a host event concerns
  bytes,
  nodes,
  busy_streams,
  extent,
  dimension,
  operand,
  cause,
  site,  // the spans and origins around it, outermost first, a line each
  shapes,
  operations,
  used,  // of the `padded` rows
  padded,
  rank,
  overhead,         // nanoseconds that recording took on the program's threads
  background_cost,  // and of processor time elsewhere
  // Set to 1, or absent.
  layout,    // a kernel that only moves or casts elements
  chained,   // an elementwise kernel that reads the result of one just before it
  repeated,  // an earlier kernel computed the same from the same values
  drains,
  after_warmup,
  redundant,
  replayed,
  pinned,
  copy,
  id,
  live,
  reserved,
  timing,
  version,
  kept,
  dropped,
  capped,
  exit_status,
  running,
  unknown,
};

inline constexpr auto key_names = std::to_array<std::string_view>(
    {"track",    "bytes",   "nodes",        "busy_streams",    "extent",     "dimension",
     "operand",  "cause",   "site",         "shapes",          "operations", "used",
     "padded",   "rank",    "overhead",     "background_cost", "layout",     "chained",
     "repeated", "drains",  "after_warmup", "redundant",       "replayed",   "pinned",
     "copy",     "id",      "live",         "reserved",        "timing",     "version",
     "kept",     "dropped", "capped",       "exit_status",     "running"});
static_assert(key_names.size() == static_cast<std::size_t>(Key::unknown));

// The name of a host wait in which the host reads results.
inline constexpr std::string_view host_read_name = "wait to read";

// Perfetto's numbers.
enum EventType : std::uint8_t {
  slice_begin = 1,
  slice_end = 2,
  instant_event = 3,
  counter_event = 4
};
inline constexpr std::uint32_t unit_bytes = 3;
inline constexpr std::uint8_t packet_tag = 0x0a;

}  // namespace tenon::profiler
