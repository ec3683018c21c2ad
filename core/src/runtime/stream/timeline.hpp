// A device's streams, and what is known of the order of their commands.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>

#include "driver/driver.hpp"
#include "runtime/stream/turn.hpp"

namespace tenon::detail {

// Keeps a mark's event from being released. It may be null. It ends under the device's lock.
struct MarkReleaser {
  void operator()(Mark* mark) const noexcept { --mark->holders; }
};
using HeldMark = std::unique_ptr<Mark, MarkReleaser>;

// Call everything under the device's lock. What takes a Lock or a Turn may let go of the lock.
class Timeline {
 public:
  // The timeline holds at most `event_limit` of the plugin's events.
  Timeline(Driver& driver, Guard& guard, std::size_t event_limit)
      : driver_(driver), guard_(guard), event_limit_(event_limit) {}

  Driver& driver() const noexcept { return driver_; }
  Guard& guard() const noexcept { return guard_; }
  StreamState& stream(Slot slot) const noexcept { return *streams_[slot]; }
  const std::vector<std::unique_ptr<StreamState>>& streams() const noexcept { return streams_; }
  // The stream that `point` lies in, or null if its slot has gone to a later one.
  StreamState* stream_at(Point point) const noexcept {
    return point.tick >= stream(point.slot).began ? &stream(point.slot) : nullptr;
  }

  // The life of streams, in stream_life.cpp.

  // A new stream, or one on the program's `queue`.
  StreamState& create_stream(Lock& lock, std::string_view name, std::optional<void*> queue);
  // Its last handle is gone.
  void drop_stream(StreamState& stream) noexcept;
  // The core's own stream, for releases that belong to no other.
  StreamState& housekeeping(Lock& lock);
  // Waits for every stream, and gives the plugin back all that it made.
  void finish(Lock& lock) noexcept;
  void close(Lock& lock) noexcept;

  // Order.

  // Counts something that is being queued on the stream.
  Tick advance(StreamState& stream) noexcept { return stream.last = ++tick_; }
  // One that no command has.
  Tick unused_tick() noexcept { return ++tick_; }
  // The point after everything on the stream, the program's own work on an adopted one included.
  Point end_of(StreamState& stream) noexcept {
    return {stream.slot, stream.adopted && !stream.dropped ? advance(stream) : stream.last};
  }

  bool is_done(Point point) const noexcept { return streams_[point.slot]->done >= point.tick; }
  // A use that has not been seen to finish, if there is one.
  std::optional<Point> first_pending(const Stamps& stamps) const noexcept;
  // By being that stream, or through waits.
  static bool follows(const StreamState& stream, Point point) noexcept {
    return stream.slot == point.slot ||
           (point.slot < stream.follows.size() && stream.follows[point.slot] >= point.tick);
  }
  bool is_known(const StreamState& stream, Point point) const noexcept {
    return follows(stream, point) || is_done(point);
  }
  // Whether the stream can write the memory with no wait.
  bool is_known(const StreamState& stream, const Stamps& stamps) const noexcept;

  // Events. Each one comes after the copy of the stream's bad-data records, so a command that is
  // known to be done has had its data checked. Those that are handed out are never held back.

  // An event after all that has been issued on the turn's stream, or up to `tick`; null if that is
  // done.
  HeldMark record(Turn& turn, Tick tick = UINT64_MAX);
  // One at the stream's end, for those who may come to wait. A plugin may hold it back.
  void record_lazily(Turn& turn);
  // An event at or after `point`; null if that is done. To record one it waits for a turn.
  HeldMark mark(Lock& lock, Point point);
  // Has an event recorded at the stream's end as soon as its turn is free. Never waits.
  void record_soon(StreamState& stream);
  // For an event that the caller records and releases itself.
  void borrow_event();
  void return_event() noexcept;

  // Waits.

  // Makes the turn's stream follow the point. Returns whether that took a wait.
  bool follow(Turn& turn, Point point);
  // The same for several, with the fewest waits, which are traced. Returns how many it queued.
  std::size_t follow(Turn& turn, std::span<Point> points);

  // Blocks until the point is done.
  void wait_on_host(Lock& lock, Point point);
  // The same for a wait that the program has asked for, which its wait check may end.
  void wait_with_checks(Lock& lock, Point point);
  // The same, counted and traced.
  void wait_on_host(Lock& lock, Point point, hooks::WaitCause cause);
  void wait_on_host(Lock& lock, const Stamps& stamps, bool writing, hooks::WaitCause cause);

  // Learns, without blocking, how far the streams have run, and ends what was waiting for that.
  void poll();
  // The same for one stream, ending nothing.
  void poll(StreamState& stream);
  // Makes `release` a chore once the stamps are done, or the device closes.
  void release_after(Stamps stamps, std::function<void()> release) noexcept;
  // Waits until all that `release_after` was given has been released.
  void finish_releases(Lock& lock);

  std::uint64_t host_waits = 0;

  Ledger::History& history() noexcept { return history_; }

 private:
  StreamState& start_stream(Lock& lock, std::string_view name, std::optional<void*> queue);
  void end_stream(StreamState& stream) noexcept;

  HeldMark find_mark(Point point) const noexcept;
  Mark& add_mark(Turn& turn, Tick tick, bool lazy);
  void flush(Turn& turn);
  void take_event();
  std::list<Mark>::iterator erase_mark(StreamState& stream, std::list<Mark>::iterator mark);
  void learn(StreamState& stream, const Mark& mark);
  void reach(StreamState& stream, Tick tick);
  void collect();
  void file(Release release);

  Driver& driver_;
  Guard& guard_;
  Tick tick_ = 0;
  std::vector<std::unique_ptr<StreamState>> streams_;  // by slot
  Ledger::History history_;
  StreamState* housekeeping_ = nullptr;
  bool making_housekeeping_ = false;
  std::atomic<std::uint32_t> stream_count_ = 0;  // that the plugin has, but for housekeeping
  std::uint64_t streams_made_ = 0;
  std::size_t event_count_ = 0;
  std::size_t borrowed_events_ = 0;
  const std::size_t event_limit_;
  // Waits that a check has ended. Each keeps its event until its thread is back from the plugin.
  struct AbandonedWait {
    HeldMark mark;
    std::future<void> thread;
  };
  std::list<AbandonedWait> abandoned_waits_;
};

}  // namespace tenon::detail
