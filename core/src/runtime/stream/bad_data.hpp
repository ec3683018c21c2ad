// One stream slot's record of ids and labels out of range. Under the device's mutex.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>

#include "driver/driver.hpp"
#include "runtime/stream/stamps.hpp"

namespace tenon::detail {

class Timeline;
struct StreamState;

// Kernels note bad data in a record on the device. Before the host waits, the stream copies that
// record to a ring of pinned slots and clears it; the host reads each slot once it has been filled.
class BadData {
 public:
  // The record, at offset 0, for launches on `stream`. It stays the same until the device closes.
  tenon_buffer* buffer(Timeline& timeline, StreamState& stream);
  // Call it when a kernel of `op` is queued with that buffer. `op` lives as long as the device.
  void suspect(std::string_view op) { suspects_.insert(op); }

  // Queues the copy, if a suspect has been queued since the last one. The ring always has room
  // for the check of a stream that has been dropped.
  void queue_check(Timeline& timeline, StreamState& stream);
  // Whether `queue_check` has yet to cover a suspect, because the ring was full.
  bool unchecked() const noexcept { return !suspects_.empty(); }

  // For bad data that a fallback met on the host.
  void report(std::string message);
  // Throws, once, for what the finished checks have found.
  void raise(const Driver& driver, const StreamState& stream);

  // For the slot's next stream, which keeps the memory: freeing it could stall the device. Gives
  // what the ended stream found and did not raise.
  std::optional<std::string> start_anew(const Driver& driver, const StreamState& stream);
  // When the device closes.
  void release(Driver& driver) noexcept;

 private:
  struct Check {
    Tick tick;
    std::size_t ring_slot;
    std::string suspects;
  };

  void harvest(const Driver& driver, const StreamState& stream);
  void queue_clear(Timeline& timeline, StreamState& stream);

  Driver::Allocation record_;
  Driver::Allocation ring_;  // slot 0 stays zero
  bool cleared_ = false;
  std::size_t checks_queued_ = 0;
  std::set<std::string_view> suspects_;
  std::deque<Check> checks_;
  std::optional<std::string> finding_;
};

}  // namespace tenon::detail
