#include "runtime/stream/timeline.hpp"

#include <algorithm>

#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

constexpr std::size_t most_events = 4096;
constexpr std::size_t most_findings = 256;

}  // namespace

Timeline::Timeline(Driver& driver)
    : driver_(driver),
      event_limit_(driver.info.max_events == 0
                       ? most_events
                       : std::min<std::size_t>(
                             most_events, driver.info.max_events - driver.trace.event_share())) {}

StreamState& Timeline::create_stream(Lock& lock, std::string_view name, bool manual,
                                     std::optional<void*> queue) {
  const std::uint32_t limit = driver_.info.max_streams;
  for (poll(); limit != 0;) {
    // One stream is kept back for housekeeping.
    const auto in_use = [&](const auto& each) {
      return each->handle != nullptr && each.get() != housekeeping_;
    };
    if (std::ranges::count_if(streams_, in_use) + 1 < limit) break;
    const auto ending = std::ranges::find_if(streams_, [&](const auto& each) {
      return in_use(each) && each->dropped && each->done < each->last;
    });
    if (ending == streams_.end()) {
      fail(ErrorCode::busy, driver_.name, " has ", limit,
           " streams, and all are in use (Tenon keeps one); drop one first");
    }
    wait_on_host(lock, {(*ending)->slot, (*ending)->last}, hooks::WaitCause::stream);
  }
  StreamState& created = start_stream(name, queue);
  created.manual = manual;
  return created;
}

StreamState& Timeline::start_stream(std::string_view name, std::optional<void*> queue) {
  auto free = std::ranges::find_if(streams_, [](const auto& each) { return !each->handle; });
  if (free == streams_.end()) {
    free = streams_.insert(free, std::make_unique<StreamState>(static_cast<Slot>(streams_.size())));
  }
  StreamState& stream = **free;
  tenon_stream* handle = nullptr;
  driver_.check(queue ? driver_.interop->adopt_stream(driver_.device, *queue, &handle)
                      : driver_.api.create_stream(driver_.device, &handle),
                "creating a stream");
  keep_finding(stream);
  stream.handle = handle;
  stream.adopted = queue.has_value();
  stream.manual = stream.hidden = stream.dropped = false;
  stream.name = name.empty() ? concat("stream ", ++streams_made_) : std::string(name);
  stream.follows.clear();
  stream.began = stream.done = advance(stream);
  stream.trace = hooks::StreamTrace(driver_.trace, stream.name, handle);
  if (driver_.checker) driver_.checker->stream_created(handle, stream.name);
  return stream;
}

void Timeline::keep_finding(StreamState& ended) {
  std::optional<std::string> message = ended.bad_data.start_anew(driver_, ended);
  if (!message) return;
  if (findings_.size() == most_findings) {
    log(LogLevel::warning, findings_.front().message + "; no wait has reported it");
    findings_.erase(findings_.begin());
  }
  findings_.push_back({ended.slot, ended.began, ended.last, std::move(*message)});
}

void Timeline::raise_bad_data(Point point) {
  if (StreamState* const stream = stream_at(point)) return stream->bad_data.raise(driver_, *stream);
  const auto found = std::ranges::find_if(findings_, [&](const Finding& each) {
    return each.slot == point.slot && each.first <= point.tick && point.tick <= each.last;
  });
  if (found == findings_.end()) return;
  const std::string message = std::move(found->message);
  findings_.erase(found);
  throw Error(ErrorCode::bad_data, message);
}

void Timeline::raise_bad_data() {
  if (!findings_.empty()) raise_bad_data({findings_.front().slot, findings_.front().first});
  for (const auto& stream : streams_) stream->bad_data.raise(driver_, *stream);
}

StreamState& Timeline::housekeeping() {
  if (housekeeping_ == nullptr) housekeeping_ = &start_stream("housekeeping", std::nullopt);
  return *housekeeping_;
}

void Timeline::drop_stream(StreamState& stream) noexcept {
  stream.dropped = true;
  try {
    if (driver_.usable()) stream.bad_data.queue_check(*this, stream);
  } catch (const std::exception& error) {
    log(LogLevel::warning, error.what());
  }
  try {
    if (driver_.usable()) record(stream);
    poll();
  } catch (const std::exception& error) {
    log(LogLevel::debug, error.what());  // the stream then ends with its device
  }
}

void Timeline::end_stream(StreamState& stream) noexcept {
  while (!stream.marks.empty()) erase_mark(stream, stream.marks.begin());
  driver_.api.destroy_stream(std::exchange(stream.handle, nullptr));
}

Point Timeline::record(StreamState& stream) {
  if (stream.adopted) advance(stream);
  const Point point{stream.slot, stream.last};
  if (!is_done(point)) mark(point);
  return point;
}

Mark& Timeline::mark(Point point) {
  StreamState& stream = *streams_[point.slot];
  auto first = stream.marks.end();
  while (first != stream.marks.begin() && std::prev(first)->tick >= point.tick) --first;
  if (first != stream.marks.end()) return *first;

  if (stream.marks.size() > 2) poll(stream);
  if (event_count_ >= event_limit_) make_room_for_event();
  tenon_event* event = nullptr;
  driver_.check(driver_.api.record_event(stream.handle, 0, &event), "recording an event");
  ++event_count_;
  if (driver_.checker) driver_.checker->recorded(stream.handle, event);
  return stream.marks.emplace_back(Mark{stream.last, event, stream.follows});
}

// Gives up a pending event of the stream that has most. A later event then stands in for it, which
// is later than need be but never wrong.
void Timeline::make_room_for_event() {
  for (const auto& stream : streams_) poll(*stream);
  if (event_count_ < event_limit_) return;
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
    fail(ErrorCode::busy, "all ", event_limit_, " events of ", driver_.name, " are being awaited");
  }
  erase_mark(*richest, victim);
}

std::list<Mark>::iterator Timeline::erase_mark(StreamState& stream,
                                               std::list<Mark>::iterator mark) {
  if (driver_.checker) driver_.checker->released(mark->event);
  driver_.api.release_event(mark->event);
  --event_count_;
  return stream.marks.erase(mark);
}

bool Timeline::is_done(const Stamps& stamps) const noexcept {
  bool done = true;
  stamps.for_each([&](const Stamp& stamp) { done = done && is_done({stamp.slot, stamp.used}); });
  return done;
}

bool Timeline::is_known(const StreamState& stream, const Stamps& stamps) const noexcept {
  bool known = true;
  stamps.for_each(
      [&](const Stamp& stamp) { known = known && is_known(stream, {stamp.slot, stamp.used}); });
  return known;
}

void Timeline::wait_on_device(StreamState& stream, Point point) {
  const Mark& awaited = mark(point);
  driver_.check(driver_.api.stream_wait_event(stream.handle, awaited.event), "queuing a wait");
  if (driver_.checker) driver_.checker->waited(stream.handle, awaited.event);
  stream.follows.resize(streams_.size());
  for (Slot slot = 0; slot < awaited.follows.size(); ++slot) {
    stream.follows[slot] = std::max(stream.follows[slot], awaited.follows[slot]);
  }
  stream.follows[point.slot] = std::max(stream.follows[point.slot], awaited.tick);
  advance(stream);
}

std::size_t Timeline::follow(StreamState& stream, std::span<Point> points) {
  // Newest first: a wait for a newer point may cover an older one.
  std::ranges::sort(points, std::greater{}, &Point::tick);
  std::size_t waits = 0;
  for (const Point point : points) {
    if (is_known(stream, point)) continue;
    wait_on_device(stream, point);
    hooks::inserted_wait(stream.trace, streams_[point.slot]->trace);
    ++waits;
  }
  return waits;
}

void Timeline::learn(StreamState& stream, const Mark& mark) {
  if (driver_.checker) driver_.checker->host_saw(mark.event);
  stream.done = std::max(stream.done, mark.tick);
  for (Slot slot = 0; slot < mark.follows.size(); ++slot) {
    streams_[slot]->done = std::max(streams_[slot]->done, mark.follows[slot]);
  }
}

void Timeline::wait_on_host(Lock& lock, Point point) {
  if (is_done(point)) return;
  Mark& awaited = mark(point);
  ++awaited.holders;
  lock.unlock();
  const tenon_status status = driver_.api.wait_event(awaited.event);
  lock.lock();
  --awaited.holders;
  driver_.check(status, "waiting");
  learn(*streams_[point.slot], awaited);
  collect();
}

void Timeline::wait_on_host(Lock& lock, Point point, hooks::WaitCause cause) {
  if (is_done(point)) return;
  ++host_waits;
  const StreamState& awaited = *streams_[point.slot];
  const auto traced =
      hooks::host_wait(driver_.trace, &awaited.trace, cause, point.tick == awaited.last);
  wait_on_host(lock, point);
}

void Timeline::wait_on_host(Lock& lock, const Stamps& stamps, bool writing,
                            hooks::WaitCause cause) {
  // A copy, since the stamps may change while the mutex is let go.
  Stamps(stamps).for_each([&](const Stamp& stamp) {
    wait_on_host(lock, {stamp.slot, writing ? stamp.used : stamp.written}, cause);
  });
}

void Timeline::poll(StreamState& stream) {
  for (auto mark = stream.marks.begin(); mark != stream.marks.end();) {
    if (mark->tick > stream.done) {
      const tenon_status status = driver_.api.query_event(mark->event);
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
  for (const auto& each : streams_) {
    StreamState& stream = *each;
    for (auto mark = stream.marks.begin();
         mark != stream.marks.end() && mark->tick <= stream.done;) {
      mark = mark->holders > 0 ? std::next(mark) : erase_mark(stream, mark);
    }
    if (stream.dropped && stream.handle != nullptr && stream.done >= stream.last &&
        stream.marks.empty() && stream.callbacks.empty()) {
      end_stream(stream);
    }
  }
  if (releases_.empty()) return;
  // In the order given, so that a graph goes before the memory released after it.
  for (Release& release : std::exchange(releases_, {})) {
    if (is_done(release.stamps)) {
      release.function();
    } else {
      releases_.push_back(std::move(release));
    }
  }
}

void Timeline::release_after(Stamps stamps, std::function<void()> release) noexcept {
  if (is_done(stamps)) return release();
  try {
    stamps.for_each([&](const Stamp& stamp) {
      if (driver_.usable() && !is_done({stamp.slot, stamp.used})) mark({stamp.slot, stamp.used});
    });
  } catch (const std::exception& error) {
    log(LogLevel::debug, error.what());  // a later event, or closing, ends the wait
  }
  releases_.push_back({std::move(stamps), std::move(release)});
}

void Timeline::finish_releases(Lock& lock) {
  Stamps all;
  for (const Release& release : releases_) all.merge(release.stamps);
  wait_on_host(lock, all, true, hooks::WaitCause::memory);
  collect();
}

void Timeline::close(Lock& lock) noexcept {
  for (const auto& stream : streams_) {
    // Only a lost device excuses the wait, so a call that fails otherwise is tried again.
    for (int tries = 0; tries < 3 && driver_.usable() && stream->handle != nullptr; ++tries) {
      try {
        wait_on_host(lock, record(*stream));
        break;
      } catch (const std::exception& error) {
        log(LogLevel::debug, error.what());
      }
    }
  }
  driver_.trace.close();
  for (const auto& stream : streams_) {
    if (stream->handle != nullptr) end_stream(*stream);
    stream->bad_data.release(driver_);
    stream->done = tick_;
  }
  housekeeping_ = nullptr;
  collect();
}

}  // namespace tenon::detail
