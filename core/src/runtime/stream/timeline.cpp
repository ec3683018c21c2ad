#include "runtime/stream/timeline.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

HeldMark hold(Mark& mark) noexcept {
  ++mark.holders;
  return HeldMark(&mark);
}

void note_flush(StreamState& stream) noexcept {
  stream.unflushed = false;
  for (auto mark = stream.marks.rbegin(); mark != stream.marks.rend() && mark->held_back; ++mark) {
    mark->held_back = false;
  }
}

}  // namespace

std::optional<Point> Timeline::first_pending(const Stamps& stamps) const noexcept {
  std::optional<Point> pending;
  stamps.for_each([&](const Stamp& stamp) {
    if (!pending && !is_done({stamp.slot, stamp.used})) pending = Point{stamp.slot, stamp.used};
  });
  return pending;
}

bool Timeline::is_known(const StreamState& stream, const Stamps& stamps) const noexcept {
  bool known = true;
  stamps.for_each(
      [&](const Stamp& stamp) { known = known && is_known(stream, {stamp.slot, stamp.used}); });
  return known;
}

HeldMark Timeline::find_mark(Point point) const noexcept {
  std::list<Mark>& marks = streams_[point.slot]->marks;
  auto first = marks.end();
  while (first != marks.begin() && std::prev(first)->tick >= point.tick) --first;
  return first == marks.end() || first->held_back ? nullptr : hold(*first);
}

Mark& Timeline::add_mark(Turn& turn, Tick tick, bool lazy) {
  StreamState& stream = turn.stream;
  if (stream.marks.size() > 2) poll(stream);
  take_event();
  tenon_event* event = nullptr;
  try {
    turn.lock.without([&] {
      stream.records.copy_out(driver_, stream.handle);
      driver_.check(driver_.api.record_event(stream.handle, lazy ? TENON_EVENT_LAZY : 0, &event),
                    "recording an event");
      if (driver_.checker) driver_.checker->recorded(stream.handle, event, lazy);
    });
  } catch (...) {
    --event_count_;
    throw;
  }
  if (!lazy) note_flush(stream);
  guard_.notify();
  return stream.marks.emplace_back(Mark{tick, event, stream.follows, 0, lazy});
}

void Timeline::flush(Turn& turn) {
  StreamState& stream = turn.stream;
  turn.lock.without([&] {
    driver_.check(driver_.api.flush(stream.handle), "starting queued work");
    if (driver_.checker) driver_.checker->flushed(stream.handle);
  });
  note_flush(stream);
  guard_.notify();
}

HeldMark Timeline::record(Turn& turn, Tick tick) {
  StreamState& stream = turn.stream;
  const Tick issued = turn.unissued != 0 ? turn.unissued - 1 : stream.last;
  const Point point{stream.slot, std::min(tick, issued)};
  const bool has_event = !stream.marks.empty() && stream.marks.back().tick >= point.tick;
  if (stream.unflushed && (has_event || is_done(point))) flush(turn);
  if (is_done(point)) return nullptr;
  if (HeldMark found = find_mark(point)) return found;
  return hold(add_mark(turn, issued, false));
}

void Timeline::record_lazily(Turn& turn) { add_mark(turn, turn.stream.last, driver_.batches); }

HeldMark Timeline::mark(Lock& lock, Point point) {
  StreamState& stream = *streams_[point.slot];
  std::optional<Turn> turn;
  HeldMark found;
  lock.wait([&] {
    if (is_done(point)) return true;
    found = find_mark(point);
    if (found) return true;
    if (Turn::is_taken_by_this_thread(stream)) refuse_own_kernel(*this, stream);
    if (turn.emplace(*this, lock, stream, std::try_to_lock)) return true;
    stream.event_wanted = true;
    return false;
  });
  return turn && *turn ? record(*turn, point.tick) : std::move(found);
}

void Timeline::record_soon(StreamState& stream) {
  stream.event_wanted = true;
  guard_.defer([this, &stream] {
    try {
      Lock lock(guard_);
      if (!stream.event_wanted || stream.handle == nullptr) return;
      // Otherwise its holder comes here, as it lets go.
      if (Turn turn(*this, lock, stream, std::try_to_lock); turn) {
        stream.event_wanted = false;
        guard_.notify();
        if (driver_.usable()) record(turn);
      }
    } catch (const std::exception& error) {
      log(LogLevel::debug, error.what());  // a later event, or closing, does instead
    }
  });
}

// At the limit, gives up a pending event of the stream that has most. A later event then stands in
// for it, which is later than need be but never wrong.
void Timeline::take_event() {
  if (event_count_ >= event_limit_) {
    for (const auto& stream : streams_) poll(*stream);
  }
  if (event_count_ >= event_limit_) {
    StreamState* richest = nullptr;
    std::list<Mark>::iterator victim;
    for (const auto& stream : streams_) {
      if (richest != nullptr && stream->marks.size() <= richest->marks.size()) continue;
      int free_marks = 0;
      for (auto mark = stream->marks.end(); mark != stream->marks.begin() && free_marks < 2;) {
        if ((--mark)->holders > 0) continue;
        ++free_marks;
        richest = stream.get();
        victim = mark;
      }
    }
    if (richest == nullptr) {
      fail(ErrorCode::busy, "all ", event_limit_, " events of ", driver_.name,
           " are being awaited");
    }
    erase_mark(*richest, victim);
  }
  ++event_count_;
}

void Timeline::borrow_event() {
  const std::size_t most = event_limit_ / 2;
  if (borrowed_events_ >= most) {
    fail(ErrorCode::busy, driver_.name, " can hold ", most,
         " timed events at once; drop one first");
  }
  take_event();
  ++borrowed_events_;
}

void Timeline::return_event() noexcept {
  --borrowed_events_;
  --event_count_;
}

std::list<Mark>::iterator Timeline::erase_mark(StreamState& stream,
                                               std::list<Mark>::iterator mark) {
  if (driver_.checker) driver_.checker->released(mark->event);
  driver_.api.release_event(mark->event);  // never blocks
  --event_count_;
  return stream.marks.erase(mark);
}

bool Timeline::follow(Turn& turn, Point point) {
  StreamState& stream = turn.stream;
  if (is_known(stream, point)) return false;
  HeldMark awaited = find_mark(point);
  if (!awaited) {
    // The other stream's holder may be about to wait for this one.
    const HeldMark left = Turn::is_taken(*streams_[point.slot]) ? record(turn) : nullptr;
    awaited = mark(turn.lock, point);
    if (!awaited) return false;
  }
  turn.lock.without([&] {
    if (driver_.checker) driver_.checker->awaiting(awaited->event);
    driver_.check(driver_.api.stream_wait_event(stream.handle, awaited->event), "queuing a wait");
    if (driver_.checker) driver_.checker->waited(stream.handle, awaited->event);
  });
  stream.follows.resize(streams_.size());
  for (Slot slot = 0; slot < awaited->follows.size(); ++slot) {
    stream.follows[slot] = std::max(stream.follows[slot], awaited->follows[slot]);
  }
  stream.follows[point.slot] = std::max(stream.follows[point.slot], awaited->tick);
  if (turn.unissued == 0) advance(stream);
  return true;
}

std::size_t Timeline::follow(Turn& turn, std::span<Point> points) {
  // Newest first: a wait for a newer point may cover an older one.
  std::ranges::sort(points, std::greater{}, &Point::tick);
  std::size_t waits = 0;
  for (const Point point : points) {
    if (!follow(turn, point)) continue;
    hooks::inserted_wait(turn.stream.trace, streams_[point.slot]->trace);
    ++waits;
  }
  return waits;
}

void Timeline::reach(StreamState& stream, Tick tick) {
  if (tick <= stream.done) return;
  stream.done = tick;
  stream.ledger.resolve(tick, history_);
}

void Timeline::learn(StreamState& stream, const Mark& mark) {
  if (driver_.checker) driver_.checker->host_saw(mark.event);
  reach(stream, mark.tick);
  for (Slot slot = 0; slot < mark.follows.size(); ++slot)
    reach(*streams_[slot], mark.follows[slot]);
}

void Timeline::wait_on_host(Lock& lock, Point point) {
  HeldMark awaited = mark(lock, point);
  if (!awaited) return;
  if (driver_.checker) driver_.checker->awaiting(awaited->event);
  lock.without([&] { driver_.check(driver_.api.wait_event(awaited->event), "waiting"); });
  learn(*streams_[point.slot], *awaited);
  awaited.reset();
  collect();
}

void Timeline::wait_on_host(Lock& lock, Point point, hooks::WaitCause cause) {
  if (is_done(point)) return;
  ++host_waits;
  const StreamState& awaited = *streams_[point.slot];
  const auto traced =
      hooks::host_wait(driver_.trace, &awaited.trace, cause, point.tick == awaited.last);
  const bool is_asked_for = cause == hooks::WaitCause::stream || cause == hooks::WaitCause::event ||
                            cause == hooks::WaitCause::host_read;
  is_asked_for ? wait_with_checks(lock, point) : wait_on_host(lock, point);
}

void Timeline::wait_on_host(Lock& lock, const Stamps& stamps, bool writing,
                            hooks::WaitCause cause) {
  // A copy, since the stamps may change while the lock is let go.
  Stamps(stamps).for_each([&](const Stamp& stamp) {
    wait_on_host(lock, {stamp.slot, writing ? stamp.used : stamp.written}, cause);
  });
}

void Timeline::poll(StreamState& stream) {
  for (auto mark = stream.marks.begin(); mark != stream.marks.end();) {
    if (mark->tick > stream.done) {
      const tenon_status status = driver_.api.query_event(mark->event);  // never blocks
      if (status == TENON_BUSY) return;
      driver_.check(status, "querying an event");
      learn(stream, *mark);
    }
    mark = mark->holders > 0 ? std::next(mark) : erase_mark(stream, mark);
  }
}

void Timeline::poll() {
  for (const auto& stream : streams_) poll(*stream);
  collect();
}

void Timeline::collect() {
  abandoned_waits_.remove_if([](const AbandonedWait& wait) {
    return wait.thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  for (const auto& each : streams_) {
    StreamState& stream = *each;
    for (auto mark = stream.marks.begin();
         mark != stream.marks.end() && mark->tick <= stream.done;) {
      mark = mark->holders > 0 ? std::next(mark) : erase_mark(stream, mark);
    }
    if (stream.dropped && stream.handle != nullptr && stream.done >= stream.last &&
        stream.marks.empty() && stream.callbacks.entries.empty() && !Turn::is_taken(stream)) {
      end_stream(stream);
    }
    while (!stream.releases.empty() && stream.releases.begin()->first <= stream.done) {
      file(std::move(stream.releases.extract(stream.releases.begin()).mapped()));
    }
  }
}

void Timeline::file(Release release) {
  if (const std::optional<Point> pending = first_pending(release.stamps)) {
    streams_[pending->slot]->releases.emplace(pending->tick, std::move(release));
  } else {
    guard_.defer(std::move(release.function));
  }
}

void Timeline::release_after(Stamps stamps, std::function<void()> release) noexcept {
  stamps.for_each([&](const Stamp& stamp) {
    StreamState& user = *streams_[stamp.slot];
    const bool marked = !user.marks.empty() && user.marks.back().tick >= stamp.used;
    if (user.done < stamp.used && !marked) record_soon(user);
  });
  file({std::move(stamps), std::move(release)});
}

void Timeline::finish_releases(Lock& lock) {
  lock.finish_chores();
  Stamps all;
  for (const auto& stream : streams_) {
    for (const auto& [tick, release] : stream->releases) all.merge(release.stamps);
  }
  wait_on_host(lock, all, true, hooks::WaitCause::memory);
  collect();
  lock.finish_chores();
}

}  // namespace tenon::detail
