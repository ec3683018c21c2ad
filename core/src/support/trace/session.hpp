// This process's part in a recording: its rings, and the thread that obeys the recorder and
// collects device records.
#pragma once

#include <atomic>
#include <cstdint>

#include "rings/ring.hpp"

namespace tenon::detail::hooks {

class DeviceTimer;

// Changes whenever rings and declarations made so far stop being valid. Never 0.
extern std::atomic<std::uint32_t> session_number;

// A ring for the calling thread, which keeps it until it ends or asks again. Null if this process
// is in no recording. Sets `number` to the session's.
rings::Ring* lease_ring(std::uint32_t& number) noexcept;
// Called on a thread that is ending, before its ring goes back.
void forget_ring() noexcept;

// A timer runs whenever this process records, until it is removed.
void add_timer(DeviceTimer& timer);
void remove_timer(DeviceTimer& timer) noexcept;

}  // namespace tenon::detail::hooks
