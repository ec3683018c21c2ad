// The part of the timeline that makes and ends streams.
#include <algorithm>

#include "rings/attach.hpp"
#include "runtime/stream/timeline.hpp"
#include "support/fail.hpp"
#include "support/log.hpp"

namespace tenon::detail {

StreamState& Timeline::create_stream(Lock& lock, std::string_view name,
                                     std::optional<void*> queue) {
  const std::uint32_t limit = driver_.info.max_streams;
  // One stream is kept back for housekeeping.
  const auto is_full = [&] { return limit != 0 && stream_count_ + 1 >= limit; };
  for (poll(); is_full(); poll()) {
    lock.finish_chores();
    if (!is_full()) break;
    const auto ending = std::ranges::find_if(streams_, [&](const auto& each) {
      return each->handle != nullptr && each->dropped && each->done < each->last;
    });
    if (ending == streams_.end()) {
      fail(ErrorCode::busy, driver_.name, " has ", limit,
           " streams, and all are in use (Tenon keeps one); drop one first");
    }
    wait_on_host(lock, {(*ending)->slot, (*ending)->last}, hooks::WaitCause::stream);
  }
  ++stream_count_;
  try {
    return start_stream(lock, name, queue);
  } catch (...) {
    --stream_count_;
    throw;
  }
}

StreamState& Timeline::start_stream(Lock& lock, std::string_view name, std::optional<void*> queue) {
  tenon_stream* handle = nullptr;
  lock.without([&] {
    driver_.check(queue ? driver_.interop->adopt_stream(driver_.device, *queue, &handle)
                        : driver_.api.create_stream(driver_.device, &handle),
                  "creating a stream");
  });
  auto free = std::ranges::find_if(streams_, [](const auto& each) { return !each->handle; });
  if (free == streams_.end()) {
    free = streams_.insert(free, std::make_unique<StreamState>(static_cast<Slot>(streams_.size())));
  }
  StreamState& stream = **free;
  stream.handle = handle;
  stream.adopted = queue.has_value();
  stream.manual = stream.hidden = stream.dropped = stream.event_wanted = false;
  stream.barrier = 0;
  stream.name = name.empty() ? concat("stream ", ++streams_made_) : std::string(name);
  stream.follows.clear();
  stream.began = stream.done = advance(stream);
  stream.trace = hooks::StreamTrace(driver_.trace, stream.name);
  stream.ledger.start_anew(concat("stream '", stream.name, "' of ", driver_.name));
  if (driver_.checker) driver_.checker->stream_created(handle, stream.name);
  return stream;
}

StreamState& Timeline::housekeeping(Lock& lock) {
  if (housekeeping_ != nullptr) return *housekeeping_;
  if (making_housekeeping_) fail(ErrorCode::busy, "another thread is making Tenon's own stream");
  making_housekeeping_ = true;
  try {
    housekeeping_ = &start_stream(lock, "housekeeping", std::nullopt);
  } catch (...) {
    making_housekeeping_ = false;
    throw;
  }
  return *housekeeping_;
}

void Timeline::drop_stream(StreamState& stream) noexcept {
  end_of(stream);
  stream.dropped = true;
  record_soon(stream);
  guard_.defer([this] {
    try {
      const Lock lock(guard_);
      poll();
    } catch (const std::exception& error) {
      log(LogLevel::debug, error.what());  // the stream then ends with its device
    }
  });
}

void Timeline::end_stream(StreamState& stream) noexcept {
  stream.unflushed = false;
  while (!stream.marks.empty()) erase_mark(stream, stream.marks.begin());
  guard_.defer([this, handle = std::exchange(stream.handle, nullptr)] {
    driver_.api.destroy_stream(handle);
    --stream_count_;
  });
}

void Timeline::finish(Lock& lock) noexcept {
  for (Slot slot = 0; slot < streams_.size(); ++slot) {
    StreamState& stream = *streams_[slot];
    // Only a lost device excuses the wait, so a call that fails otherwise is tried again.
    for (int tries = 0; tries < 3 && driver_.usable() && stream.handle != nullptr; ++tries) {
      try {
        wait_on_host(lock, end_of(stream));
        break;
      } catch (const std::exception& error) {
        const bool is_lost_work = tries == 2 && stream.unflushed && driver_.usable();
        guard_.defer([is_lost_work, text = std::string(error.what())] {
          is_lost_work ? report_lost_work("queued commands never started: " + text)
                       : log(LogLevel::debug, text);
        });
      }
    }
  }
  lock.finish_chores();
}

void Timeline::close(Lock& lock) noexcept {
  for (const AbandonedWait& wait : abandoned_waits_) wait.thread.wait();
  abandoned_waits_.clear();
  for (const auto& stream : streams_) {
    if (stream->handle != nullptr) end_stream(*stream);
    stream->done = tick_;
  }
  housekeeping_ = nullptr;
  collect();
  lock.finish_chores();
  lock.without([&] {
    for (const auto& stream : streams_) stream->records.release(driver_);
  });
}

}  // namespace tenon::detail
