// What the rest of the core tells the tracer. When nothing records, each hook is one relaxed load
// and a branch; if an argument is costly to make, test `recording()` first. No hook throws, calls
// back into the core or waits for a device, so any may be called with or without a device's lock
// unless it says otherwise. A Scope or Command ends on the thread that began it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "rings/ring_format.hpp"
#include "tenon/trace.hpp"

namespace tenon::detail::hooks {

using rings::CommandKind;
using rings::WaitCause;
using trace::recording;

// A text's number, valid for the life of the process. 0 is the empty text.
enum class Name : std::uint32_t {};

// Takes a lock: call it when a kernel is prepared or a graph built, and keep the result.
Name intern(std::string_view text);

// A member of each device.
class DeviceTrace {
 public:
  DeviceTrace();
  std::uint32_t id() const noexcept { return id_; }

 private:
  std::uint32_t id_;
};

// A member of each stream, the core's own streams included. It needs no end.
struct StreamTrace {
  StreamTrace() = default;
  StreamTrace(const DeviceTrace& owner, std::string_view label);

  const DeviceTrace* device = nullptr;
  std::uint32_t id = 0;
  std::string name;
  mutable std::uint32_t declared_in = 0;  // the recording that knows of it
};

// What a command does.
struct Work {
  Name description{};  // see rings::Description
  // The same for two commands that compute the same from unchanged inputs; 0 if that is not known.
  std::uint64_t inputs = 0;
  // How many ticks ago its newest input was written; 0 if none was lately.
  std::uint16_t input_age = 0;
};

// This thread's spans and origins from that depth inwards, a line each.
std::string site_within(unsigned depth);

// Put it directly around the one plugin call that queues a command (for a user's kernel, from
// `begin_native` to `end_native`), after the inserted waits.
class Command {
 public:
  Command(const StreamTrace& stream, CommandKind kind, Name name, std::uint64_t detail,
          const Work& work) noexcept {
    if (recording()) [[unlikely]] {
      begin(stream, kind, name, detail, work);
    }
  }
  ~Command() {
    if (correlation_ != 0) [[unlikely]] {
      end();
    }
  }
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  // For the plugin. 0 when nothing records.
  std::uint64_t correlation() const noexcept { return correlation_; }

 private:
  void begin(const StreamTrace& stream, CommandKind kind, Name name, std::uint64_t detail,
             const Work& work) noexcept;
  static void end() noexcept;

  std::uint64_t correlation_ = 0;
};

// Why a kernel was prepared.
struct CompileCause {
  std::string_view text;  // for people
  bool after_warmup = false;
  // When an earlier kernel of this operator differed in shape only: the first place that differs.
  std::string_view operand;  // empty otherwise
  int dimension = 0;
  std::int64_t extent = 0;
};

// Something that takes time on this thread, from the hook's call until the object dies:
//   const auto traced = hooks::loader_stall();
class [[nodiscard]] Scope {
 public:
  Scope(bool open) noexcept : open_(open) {}
  ~Scope() {
    if (open_) [[unlikely]] {
      end();
    }
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // For a save or a load: the bytes moved.
  void set_bytes(std::uint64_t bytes) noexcept { bytes_ = bytes; }

 private:
  void end() const noexcept;

  bool open_;
  std::uint64_t bytes_ = 0;
};

// The hooks' work, out of line. Those that begin a Scope return true.
namespace emit {
bool host_wait(const DeviceTrace&, const StreamTrace*, WaitCause, bool drains) noexcept;
bool device_sync(const DeviceTrace&, int busy_streams) noexcept;
bool compile(const DeviceTrace&, std::string_view op, const CompileCause&) noexcept;
bool fallback(const StreamTrace&, std::string_view op, std::string_view reason,
              std::string_view shapes) noexcept;
bool host_step(std::string_view name) noexcept;
bool driver_call(const DeviceTrace&, bool frees, bool pinned, std::uint64_t bytes) noexcept;
bool graph_replay(const StreamTrace&, Name graph, std::uint64_t nodes) noexcept;
bool loader_stall() noexcept;
bool file(bool saves, std::string_view path) noexcept;
bool staging(std::uint64_t bytes) noexcept;
void stream_wait(const StreamTrace&, const StreamTrace* on, bool by_user, bool known) noexcept;
void memory(const DeviceTrace&, std::uint64_t id, std::int64_t change, std::uint64_t live,
            std::uint64_t reserved) noexcept;
}  // namespace emit

// Around a host wait, without the device's lock, even if the event then proves to be done.
// `stream` is the one awaited, or null. `drains`: the awaited command is that stream's newest.
inline Scope host_wait(const DeviceTrace& device, const StreamTrace* stream, WaitCause cause,
                       bool drains) noexcept {
  return {recording() && emit::host_wait(device, stream, cause, drains)};
}

// Around Device::synchronize, in place of `host_wait`. `busy_streams` have commands that the host
// has not yet waited for.
inline Scope device_sync(const DeviceTrace& device, int busy_streams) noexcept {
  return {recording() && emit::device_sync(device, busy_streams)};
}

// Around the plugin's `prepare` (or the graph table's `build`, with the graph's name as `op`).
inline Scope compile(const DeviceTrace& device, std::string_view op,
                     const CompileCause& cause) noexcept {
  return {recording() && emit::compile(device, op, cause)};
}

// Around each whole run of an operator on the CPU: its waits, copies and work.
inline Scope fallback(const StreamTrace& stream, std::string_view op, std::string_view reason,
                      std::string_view shapes) noexcept {
  return {recording() && emit::fallback(stream, op, reason, shapes)};
}

// Around any other host step, such as "copy between devices" or "all_reduce".
inline Scope host_step(std::string_view name) noexcept {
  return {recording() && emit::host_step(name)};
}

// Around the plugin's `allocate` or `deallocate`, or their forms in the gc table.
inline Scope driver_allocation(const DeviceTrace& device, bool pinned,
                               std::uint64_t bytes) noexcept {
  return {recording() && emit::driver_call(device, false, pinned, bytes)};
}
inline Scope driver_free(const DeviceTrace& device, bool pinned, std::uint64_t bytes) noexcept {
  return {recording() && emit::driver_call(device, true, pinned, bytes)};
}

// Around a whole replay. Inside it, each native graph and each command replayed is a Command.
inline Scope graph_replay(const StreamTrace& stream, Name graph, std::uint64_t nodes) noexcept {
  return {recording() && emit::graph_replay(stream, graph, nodes)};
}

// On the consumer's thread, around its wait for a batch that is not ready.
inline Scope loader_stall() noexcept { return {recording() && emit::loader_stall()}; }

// Around a save or a load, on the thread that does it. Copies inside are not blamed as pageable.
inline Scope save(std::string_view path) noexcept {
  return {recording() && emit::file(true, path)};
}
inline Scope load(std::string_view path) noexcept {
  return {recording() && emit::file(false, path)};
}

// Around the host's copy of a chunk between pageable and pinned memory.
inline Scope staging(std::uint64_t bytes) noexcept { return {recording() && emit::staging(bytes)}; }

// When the core makes `stream` wait for `on`, before the Command that needs it.
inline void inserted_wait(const StreamTrace& stream, const StreamTrace& on) noexcept {
  if (recording()) [[unlikely]] {
    emit::stream_wait(stream, &on, false, false);
  }
}

// In Stream::wait. `on` is the event's stream, or null. `known`: `stream` already followed that
// point, by being that stream or through earlier waits of streams (not by the host having seen it).
inline void explicit_wait(const StreamTrace& stream, const StreamTrace* on, bool known) noexcept {
  if (recording()) [[unlikely]] {
    emit::stream_wait(stream, on, true, known);
  }
}

// Under the device's lock, after a tensor's device memory (not pinned) is allocated or freed.
// `id`, such as the block's address, is unique among live blocks; the totals are the new ones.
inline void allocated(const DeviceTrace& device, std::uint64_t id, std::uint64_t bytes,
                      std::uint64_t live, std::uint64_t reserved) noexcept {
  if (recording()) [[unlikely]] {
    emit::memory(device, id, static_cast<std::int64_t>(bytes), live, reserved);
  }
}
inline void freed(const DeviceTrace& device, std::uint64_t id, std::uint64_t bytes,
                  std::uint64_t live, std::uint64_t reserved) noexcept {
  if (recording()) [[unlikely]] {
    emit::memory(device, id, -static_cast<std::int64_t>(bytes), live, reserved);
  }
}
// Likewise, after slabs have gone back to the plugin.
inline void trimmed(const DeviceTrace& device, std::uint64_t live,
                    std::uint64_t reserved) noexcept {
  if (recording()) [[unlikely]] {
    emit::memory(device, 0, 0, live, reserved);
  }
}

}  // namespace tenon::detail::hooks
