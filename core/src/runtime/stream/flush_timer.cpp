#include "runtime/stream/flush_timer.hpp"

#include "rings/attach.hpp"
#include "support/process.hpp"

namespace tenon::detail {
namespace {

// Long enough to gather a batch, and short beside anything that a person waits for.
constexpr std::chrono::milliseconds delay{1};

constinit std::atomic<Sleep> replaced_sleep{nullptr};

}  // namespace

void replace_flush_clock(Sleep sleep) noexcept { replaced_sleep = sleep; }

void FlushTimer::start() {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  if (!thread_.joinable()) thread_ = start_thread([this] { work(); });
  running_ = true;
  started_ = true;
  changed_.notify_one();
}

void FlushTimer::stop() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

void FlushTimer::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return std::exchange(started_, false) || stopped_; });
    if (stopped_) return;
    lock.unlock();
    const Sleep sleep = replaced_sleep;
    sleep != nullptr ? sleep(delay) : std::this_thread::sleep_for(delay);
    const bool again = flush_all();
    lock.lock();
    started_ |= again;
  }
}

// Returns whether anything was held. A flush can fail or be put off, so the next round looks again.
bool FlushTimer::flush_all() {
  bool found = false;
  ++driver_callers;
  {
    const Lock lock(timeline_.guard());
    for (const auto& stream : timeline_.streams()) {
      if (!stream->unflushed || exiting || !timeline_.driver().usable()) continue;
      timeline_.record_soon(*stream);
      found = true;
    }
    running_ = found;
  }
  --driver_callers;
  return found;
}

}  // namespace tenon::detail
