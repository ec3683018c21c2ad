// This process's part in a recording: its rings, and the thread that obeys the recorder and
// collects device records.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "rings/ring.hpp"

namespace tenon::detail::hooks {

// Finds out when one device's commands ran. The session makes these calls one at a time.
class Timer {
 public:
  // The same for all devices of one driver, which has one set of exit handlers.
  virtual const void* driver() const noexcept = 0;
  virtual void start(std::shared_ptr<rings::Ring> ring, const char* const* options) = 0;
  virtual void collect() noexcept = 0;
  virtual void stop() noexcept = 0;

 protected:
  ~Timer() = default;
};

// Changes whenever rings and declarations made so far stop being valid. Never 0.
extern std::atomic<std::uint32_t> session_number;

// A ring for the calling thread, which keeps it until it ends or asks again. Null if this process
// is in no recording. Sets `number` to the session's.
rings::Ring* lease_ring(std::uint32_t& number) noexcept;
// Called on a thread that is ending, before its ring goes back.
void forget_ring() noexcept;

// A timer runs whenever this process records, until it is removed.
void add_timer(Timer& timer);
void remove_timer(Timer& timer) noexcept;

}  // namespace tenon::detail::hooks
