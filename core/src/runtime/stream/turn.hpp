// A stream's lock. The ABI forbids two calls on one stream at once, so each such call is made
// during a Turn, and without the device's lock. A full queue thus holds up its own stream alone.
//
// A turn is taken under the device's lock, and waiting for one lets go of that. Whoever waits for
// another stream during a turn first leaves an event on their own, so no circle of waits can form.
#pragma once

#include "runtime/device/guard.hpp"
#include "runtime/stream/stream_state.hpp"

namespace tenon::detail {

class Timeline;

class Turn {
 public:
  // Waits for it. Throws if this thread has it, as it does inside a user's kernel.
  Turn(Timeline& timeline, Lock& held, StreamState& wanted)
      : lock(held), stream(wanted), timeline_(timeline) {
    if ((stream.waiters != 0 && ++stream.overtakings > most_overtakings) || !claim()) [[unlikely]] {
      wait();
    }
  }
  // Takes it only if it is free.
  Turn(Timeline& timeline, Lock& held, StreamState& wanted, std::try_to_lock_t)
      : lock(held), stream(wanted), timeline_(timeline) {
    claim();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { release(); }

  explicit operator bool() const noexcept { return held_; }

  // With or without the device's lock.
  void release() noexcept {
    if (!std::exchange(held_, false)) return;
    if (stream.turn.exchange(0, std::memory_order_release) != taken) [[unlikely]] {
      hand_over();
    }
  }

  // These two are under the device's lock.
  static bool is_taken(const StreamState& stream) noexcept {
    return stream.turn.load(std::memory_order_acquire) != 0;
  }
  static bool is_taken_by_this_thread(const StreamState& stream) noexcept {
    return is_taken(stream) && stream.holder == std::this_thread::get_id();
  }

  Lock& lock;
  StreamState& stream;
  Tick unissued = 0;  // of a command that has been stamped, and not yet given to the plugin

 private:
  static constexpr std::uint32_t taken = 1;
  static constexpr std::uint32_t missed = 2;  // someone has asked for it meanwhile
  // Waking a waiter takes long, so a running thread may go first, but not for ever.
  static constexpr std::uint32_t most_overtakings = 64;

  bool claim() noexcept {
    if (is_taken(stream) && stream.turn.fetch_or(missed, std::memory_order_acquire) != 0) {
      return false;
    }
    stream.turn.store(taken, std::memory_order_relaxed);
    stream.holder = std::this_thread::get_id();
    return held_ = true;
  }
  void wait();
  void hand_over() noexcept;

  Timeline& timeline_;
  bool held_ = false;
};

[[noreturn]] void refuse_own_kernel(const Timeline& timeline, const StreamState& stream);

}  // namespace tenon::detail
