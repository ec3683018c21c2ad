#include "support/trace/hooks.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "support/trace/names.hpp"
#include "support/trace/session.hpp"

namespace tenon::detail {

constinit thread_local OpenSpans open_spans{};

namespace hooks {
namespace {

using rings::Record;
using rings::Ring;
using rings::Type;

std::atomic<std::uint32_t> place_count{0};

struct ThreadTrace {
  std::uint32_t session = 0;
  Ring* leased = nullptr;
  // By the text's address, which for a literal stays the same. The bytes are compared too.
  std::array<rings::Interned, 64> recent_names{};

  bool current() const noexcept {
    return session == session_number.load(std::memory_order_relaxed);
  }

  Ring* ring() noexcept {
    if (!current()) [[unlikely]] {
      leased = lease_ring(session);
    }
    return leased;
  }

  std::uint64_t name(std::string_view text) noexcept {
    const auto hash = reinterpret_cast<std::uintptr_t>(text.data()) * 0x9e3779b97f4a7c15U;
    rings::Interned& recent = recent_names[hash >> 58];
    if (recent.text != text) [[unlikely]] {
      recent = rings::intern(text);
    }
    return recent.id;
  }

  // Returns whether `end` must follow.
  bool begin(Record record) noexcept {
    Ring* const target = ring();
    if (target == nullptr) return false;
    record.time = target->now();
    target->begin(record);
    return true;
  }

  void end(std::uint64_t bytes = 0) const noexcept {
    if (current()) leased->end(bytes);
  }

  void add(Record record) noexcept {
    Ring* const target = ring();
    if (target == nullptr) return;
    record.time = target->now();
    target->add(record);
  }

  // A stream is declared when a recording first meets it, so that dead ones leave nothing behind.
  std::uint32_t place(const StreamTrace& stream) noexcept {
    const std::atomic_ref declared_in(stream.declared_in);
    if (ring() && declared_in.load(std::memory_order_acquire) != session) [[unlikely]] {
      rings::declare(rings::Declared::stream, stream.id, stream.device->id(), stream.name);
      declared_in.store(session, std::memory_order_release);
    }
    return stream.id;
  }
};

// The empty asm keeps the compiler from looking the address up again at each use.
ThreadTrace& this_thread() noexcept {
  static constinit thread_local ThreadTrace state;
  ThreadTrace* address = &state;
  asm("" : "+r"(address));
  return *address;
}

}  // namespace

void forget_ring() noexcept { this_thread().session = 0; }

Name intern(std::string_view text) { return Name{rings::intern(text).id}; }

std::string site_within(unsigned depth) {
  std::string site;
  for (; depth < std::min(open_spans.depth, OpenSpans::most); ++depth) {
    // It is null where a span has ended on another thread than it began on.
    if (const char* const name = open_spans.names[depth])
      site.append(site.empty() ? "" : "\n").append(name);
  }
  return site;
}

DeviceTrace::DeviceTrace() : id_(++place_count) {}

StreamTrace::StreamTrace(const DeviceTrace& owner, std::string_view label)
    : device(&owner), id(++place_count), name(label) {}

void Command::begin(const StreamTrace& stream, CommandKind kind, Name name, std::uint64_t detail,
                    const Work& work) noexcept {
  ThreadTrace& thread = this_thread();
  Ring* const ring = thread.ring();
  if (ring == nullptr) return;
  const std::uint32_t place = thread.place(stream);
  const std::uint64_t correlation = ring->next_correlation();
  if (!ring->begin({.time = ring->now(),
                    .type = Type::command,
                    .flag = static_cast<std::uint8_t>(kind),
                    .extra = work.input_age,
                    .place = place,
                    .a = static_cast<std::uint64_t>(name) |
                         static_cast<std::uint64_t>(work.description) << 32,
                    .b = detail,
                    .c = correlation,
                    .d = work.inputs})) {
    ring->end();
    return;
  }
  correlation_ = correlation;
}

void Command::end() noexcept { this_thread().end(); }

void Scope::end() const noexcept { this_thread().end(bytes_); }

namespace emit {

bool host_wait(const DeviceTrace& device, const StreamTrace* stream, WaitCause cause,
               bool drains) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = Type::host_wait,
                       .flag = static_cast<std::uint8_t>(cause),
                       .extra = drains,
                       .place = stream ? thread.place(*stream) : device.id()});
}

bool device_sync(const DeviceTrace& device, int busy_streams) noexcept {
  return this_thread().begin({.type = Type::device_sync,
                              .place = device.id(),
                              .a = static_cast<std::uint64_t>(busy_streams)});
}

bool compile(const DeviceTrace& device, std::string_view op, const CompileCause& cause) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = Type::compile,
                       .flag = cause.after_warmup,
                       .extra = static_cast<std::uint16_t>(cause.dimension),
                       .place = device.id(),
                       .a = thread.name(op),
                       .b = thread.name(cause.text),
                       .c = thread.name(cause.operand),
                       .d = static_cast<std::uint64_t>(cause.extent)});
}

bool fallback(const StreamTrace& stream, std::string_view op, std::string_view reason,
              std::string_view shapes) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = Type::fallback,
                       .place = thread.place(stream),
                       .a = thread.name(op),
                       .b = thread.name(reason),
                       .c = thread.name(shapes)});
}

bool host_step(std::string_view name) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = Type::host_step, .a = thread.name(name)});
}

bool driver_call(const DeviceTrace& device, bool frees, bool pinned, std::uint64_t bytes) noexcept {
  return this_thread().begin({.type = frees ? Type::driver_free : Type::driver_allocation,
                              .flag = pinned,
                              .place = device.id(),
                              .a = bytes});
}

bool graph_replay(const StreamTrace& stream, Name graph, std::uint64_t nodes) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = Type::replay,
                       .place = thread.place(stream),
                       .a = static_cast<std::uint64_t>(graph),
                       .b = nodes});
}

bool loader_stall() noexcept { return this_thread().begin({.type = Type::loader_stall}); }

bool file(bool saves, std::string_view path) noexcept {
  ThreadTrace& thread = this_thread();
  return thread.begin({.type = saves ? Type::save : Type::load, .a = thread.name(path)});
}

bool staging(std::uint64_t bytes) noexcept {
  return this_thread().begin({.type = Type::staging, .a = bytes});
}

void stream_wait(const StreamTrace& stream, const StreamTrace* on, bool by_user,
                 bool known) noexcept {
  ThreadTrace& thread = this_thread();
  thread.add({.type = Type::stream_wait,
              .flag = by_user,
              .extra = known,
              .place = thread.place(stream),
              .a = on ? thread.place(*on) : 0});
}

void memory(const DeviceTrace& device, std::uint64_t id, std::int64_t change, std::uint64_t live,
            std::uint64_t reserved) noexcept {
  this_thread().add({.type = Type::memory,
                     .place = device.id(),
                     .a = id,
                     .b = static_cast<std::uint64_t>(change),
                     .c = live,
                     .d = reserved});
}

}  // namespace emit
}  // namespace hooks

void trace_begin_span(std::string_view name) noexcept {
  hooks::ThreadTrace& thread = hooks::this_thread();
  const std::uint64_t id = thread.name(name);
  if (rings::Ring* ring = thread.ring()) {
    ring->begin({.time = ring->now(), .type = rings::Type::span, .a = id});
  }
}

void trace_end_span() noexcept { hooks::this_thread().end(); }

void trace_begin_origin(const char* lines) noexcept {
  if (open_spans.depth < OpenSpans::most) open_spans.origins |= 1U << open_spans.depth;
  open_spans.push_lasting(lines);
  if (!trace::recording()) return;
  hooks::ThreadTrace& thread = hooks::this_thread();
  if (rings::Ring* ring = thread.ring())
    ring->begin({.type = rings::Type::origin, .a = thread.name(lines)});
}

void trace_end_origin() noexcept {
  if (--open_spans.depth < OpenSpans::most) open_spans.origins &= ~(1U << open_spans.depth);
  const hooks::ThreadTrace& thread = hooks::this_thread();
  if (thread.current()) thread.leased->end(0, /*timed=*/false);
}

void trace_begin_collective(std::string_view name, int rank) noexcept {
  hooks::ThreadTrace& thread = hooks::this_thread();
  thread.begin({.type = rings::Type::collective,
                .a = thread.name(name),
                .b = static_cast<std::uint64_t>(rank)});
}

void trace_padding(std::int64_t used, std::int64_t padded) noexcept {
  hooks::this_thread().add({.type = rings::Type::padding,
                            .a = static_cast<std::uint64_t>(used),
                            .b = static_cast<std::uint64_t>(padded)});
}

void trace_counter(std::string_view name, double value) noexcept {
  hooks::ThreadTrace& thread = hooks::this_thread();
  thread.add({.type = rings::Type::counter,
              .a = thread.name(name),
              .b = std::bit_cast<std::uint64_t>(value)});
}

void trace_step() noexcept { hooks::this_thread().add({.type = rings::Type::step}); }

}  // namespace tenon::detail
