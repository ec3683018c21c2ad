// The files through which a traced process hands records to a recorder. Both sides compile this
// header, and they work together only if `format_version` is the same.
//
// The recorder makes a private folder with a file `control`. Each process adds PROCESS.names, an
// append-only list of declarations that it keeps locked while it takes part, and a file
// PROCESS.N.ring for each thread and each device. An id is declared before a record uses it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <string_view>

namespace tenon::detail::rings {

inline constexpr std::uint32_t format_version = 2;
inline constexpr const char* folder_variable = "TENON_TRACE_DIR";

enum class State : std::uint32_t { waiting = 0, recording = 1, finished = 2 };

struct Control {
  std::uint32_t version;  // stays first in every version
  std::atomic<State> state;
  std::uint32_t use_tsc;
  std::uint32_t ring_capacity;            // records; a power of two
  std::array<char, 1024> device_options;  // "key=value" texts, each with a NUL; then an empty one
  std::atomic<std::int32_t> write_error;  // the errno of a process that cannot write its names
  alignas(64) std::atomic<std::uint64_t> dropped;  // events, over all processes
  // What timing devices has cost, in nanoseconds: in launches, and in the collecting threads.
  std::atomic<std::uint64_t> launch_cost;
  std::atomic<std::uint64_t> collection_cost;
};

enum class Declared : std::uint32_t {
  process = 1,  // id: the pid; text: the arguments, each with a NUL
  name = 2,
  device = 3,  // parent: its Timing; text: its name, a NUL, and its description
  stream = 4,  // parent: its device. Devices and streams share one set of ids
};

enum class Timing : std::uint32_t { host = 0, events = 1, plugin = 2 };

// Followed by `size` bytes of text.
struct Declaration {
  Declared what;
  std::uint32_t id;
  std::uint32_t parent;
  std::uint32_t size;
};

enum class CommandKind : std::uint8_t {
  kernel = 1,           // `name`: the operator
  user_kernel = 2,      // `name`: as given to Stream::submit
  graph = 3,            // a native graph; `name`: the graph
  upload = 4,           // for the copies, `detail` is the bytes, and `name` may be Name{}
  download = 5,         //
  device_copy = 6,      //
  pageable_upload = 7,  // a chunk staged from or to memory that the program did not pin;
  pageable_download = 8
};

enum class KernelClass : std::uint32_t {
  other,
  layout,  // it only moves or casts elements
  elementwise,
};

// A command's description is a text that holds one of these, or a graph's one for each node.
struct Description {
  double operations;
  double bytes;
  std::int64_t rows;  // of its first result that has two axes or more: all but the last axis
  std::uint32_t shapes;
  KernelClass kernel_class;
  std::uint32_t name;  // of a node, like the next
  std::uint32_t site;  // the spans and origins in which it was captured, a line each
};
static_assert(sizeof(Description) == 40, "with padding, equal ones would differ as texts");

enum class WaitCause : std::uint8_t {
  stream = 1,     // Stream::synchronize
  event = 2,      // Event::wait
  host_read = 3,  // the host reads a download: to_vector, a pinned tensor, print
  memory = 4,     // the allocator waits for memory, or trims
  host_step = 5,  // operands of a fallback, a copy between devices or a collective
  staging = 6,    // the host waits to write pinned memory that a copy still reads
};

// The comments say what `place`, `flag`, `extra` and a to d hold.
enum class Type : std::uint8_t {
  // These begin something that a later `end` on the ring closes.
  span,         // a: name
  origin,       // a: its lines. Neither it nor its end has a time
  collective,   // a: name, b: rank
  command,      // stream; flag: CommandKind; extra: Work::input_age; a: name, and above it the
                // description; b: detail, c: correlation, d: Work::inputs
  host_wait,    // stream or device; flag: WaitCause; extra: drains
  device_sync,  // device; a: busy streams
  compile,      // device; flag: after warm-up; extra: dimension; a: operator, b: cause,
                // c: operand, d: extent
  fallback,     // stream; a: operator, b: reason, c: shapes
  host_step,    // a: name
  driver_allocation,  // device; flag: pinned; a: bytes
  driver_free,        // likewise
  replay,             // stream; a: name, b: nodes
  loader_stall,
  save,     // a: path
  load,     // a: path
  staging,  // a: bytes
  // These stand alone.
  end,      // a: bytes, or 0
  thread,   // the ring's new owner; a: name, b: tid
  counter,  // a: name, b: the bits of a double
  step,
  padding,      // a: used, b: padded
  stream_wait,  // stream; flag: by the user; extra: already known; a: the other stream, or 0
  memory,       // device; a: id, b: signed change, c: live, d: reserved
  // On a device's ring, with times in CLOCK_BOOTTIME. device; flag: c is a graph's node, from 1,
  // and not a name; a: correlation, b: end, c: name, d: engine
  work,
};

struct Record {
  std::uint64_t time;  // ticks
  Type type;
  std::uint8_t flag;
  std::uint16_t extra;
  std::uint32_t place;
  std::uint64_t a, b, c, d;
};
static_assert(sizeof(Record) == 48);

// Followed by `capacity` records. One side writes `head` and the other `tail`; both only grow.
struct RingHeader {
  std::uint32_t capacity;
  std::uint32_t index;  // among its process's rings, from 1
  std::uint32_t of_device;
  alignas(64) std::atomic<std::uint64_t> head;
  alignas(64) std::atomic<std::uint64_t> tail;
};

// A correlation is a ring's index, then the count of commands on that ring.
inline constexpr int correlation_count_bits = 40;

inline std::int64_t boot_time() noexcept {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

inline std::int64_t thread_time() noexcept {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}

// How the origin of a lowering's commands starts. Its operator, ": " and its shapes follow.
inline constexpr std::string_view lowering_prefix = "lowering of ";

// The time-stamp counter costs half as much to read as the kernel's clock.
inline std::uint64_t ticks([[maybe_unused]] bool use_tsc) noexcept {
#ifdef __x86_64__
  if (use_tsc) return __builtin_ia32_rdtsc();
#endif
  return boot_time();
}

}  // namespace tenon::detail::rings
