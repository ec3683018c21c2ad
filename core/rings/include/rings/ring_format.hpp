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

namespace tenon::detail::rings {

inline constexpr std::uint32_t format_version = 1;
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
  graph = 3,            // a native graph; `name`: the graph; `detail`: from intern_nodes
  upload = 4,           // for the copies, `detail` is the bytes, and `name` may be Name{}
  download = 5,         //
  device_copy = 6,      //
  pageable_upload = 7,  // a chunk staged from or to memory that the program did not pin;
  pageable_download = 8
};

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
  span,               // a: name
  command,            // stream; flag: CommandKind; a: name, b: detail, c: correlation
  host_wait,          // stream or device; flag: WaitCause; extra: drains
  device_sync,        // device; a: busy streams
  compile,            // device; flag: after warm-up; extra: dimension; a: operator, b: cause,
                      // c: operand, d: extent
  fallback,           // stream; a: operator, b: reason
  host_step,          // a: name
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

// The time-stamp counter costs half as much to read as the kernel's clock.
inline std::uint64_t ticks([[maybe_unused]] bool use_tsc) noexcept {
#ifdef __x86_64__
  if (use_tsc) return __builtin_ia32_rdtsc();
#endif
  return boot_time();
}

}  // namespace tenon::detail::rings
