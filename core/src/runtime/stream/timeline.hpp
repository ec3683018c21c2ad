// A device's streams, and what is known of the order of their commands.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "driver/driver.hpp"
#include "runtime/stream/stream_state.hpp"

namespace tenon::detail {

using Lock = std::unique_lock<std::mutex>;

// Call everything under the device's mutex. A function that takes the Lock may let go of it.
class Timeline {
 public:
  explicit Timeline(Driver& driver);

  Driver& driver() const noexcept { return driver_; }
  StreamState& stream(Slot slot) const noexcept { return *streams_[slot]; }
  const std::vector<std::unique_ptr<StreamState>>& streams() const noexcept { return streams_; }
  // The stream that `point` lies in, or null if its slot has gone to a later one.
  StreamState* stream_at(Point point) const noexcept {
    return point.tick >= stream(point.slot).began ? &stream(point.slot) : nullptr;
  }

  // A new stream, or one on the program's `queue`.
  StreamState& create_stream(Lock& lock, std::string_view name, bool manual,
                             std::optional<void*> queue = std::nullopt);
  // Its last handle is gone.
  void drop_stream(StreamState& stream) noexcept;
  // The core's own stream, for releases that belong to no other.
  StreamState& housekeeping();

  // Counts something just queued on the stream.
  Tick advance(StreamState& stream) noexcept { return stream.last = ++tick_; }
  // The point after everything on the stream, with an event there.
  Point record(StreamState& stream);
  // An event at or after `point`, which is not done; recorded now if there is none.
  Mark& mark(Point point);

  bool is_done(Point point) const noexcept { return streams_[point.slot]->done >= point.tick; }
  bool is_done(const Stamps& stamps) const noexcept;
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

  // Queues one wait for a point that is not known.
  void wait_on_device(StreamState& stream, Point point);
  // Makes the stream follow all the points, with the fewest waits. Returns how many it queued.
  std::size_t follow(StreamState& stream, std::span<Point> points);

  // Blocks until the point is done.
  void wait_on_host(Lock& lock, Point point);
  // The same, counted and traced.
  void wait_on_host(Lock& lock, Point point, hooks::WaitCause cause);
  void wait_on_host(Lock& lock, const Stamps& stamps, bool writing, hooks::WaitCause cause);

  // Throws, once, for bad data that the point's stream has been seen to meet, even if it has ended.
  void raise_bad_data(Point point);
  // The same for any stream.
  void raise_bad_data();

  // Learns, without blocking, how far the streams have run, and ends what was waiting for that.
  void poll();
  // Calls `release`, under the mutex, once the stamps are done or the device closes.
  void release_after(Stamps stamps, std::function<void()> release) noexcept;
  // Waits for all that `release_after` is waiting for.
  void finish_releases(Lock& lock);

  // Waits for every stream, and gives the plugin back all that it made.
  void close(Lock& lock) noexcept;

  std::uint64_t host_waits = 0;

 private:
  struct Release {
    Stamps stamps;
    std::function<void()> function;
  };

  // Bad data of a stream whose slot has gone to another.
  struct Finding {
    Slot slot;
    Tick first;
    Tick last;
    std::string message;
  };

  StreamState& start_stream(std::string_view name, std::optional<void*> queue);
  void keep_finding(StreamState& ended);
  void poll(StreamState& stream);
  void learn(StreamState& stream, const Mark& mark);
  void collect();
  void make_room_for_event();
  std::list<Mark>::iterator erase_mark(StreamState& stream, std::list<Mark>::iterator mark);
  void end_stream(StreamState& stream) noexcept;

  Driver& driver_;
  Tick tick_ = 0;
  std::vector<std::unique_ptr<StreamState>> streams_;  // by slot
  StreamState* housekeeping_ = nullptr;
  std::size_t event_count_ = 0;
  std::size_t event_limit_;
  std::uint64_t streams_made_ = 0;
  std::vector<Release> releases_;
  std::vector<Finding> findings_;  // oldest first
};

}  // namespace tenon::detail
