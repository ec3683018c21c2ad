// When commands run, and whether the host has ordered them.
#include "device.hpp"

#include <system_error>

#include "cpu_kernels/host.hpp"

namespace npusim {
namespace {

constexpr std::size_t record_capacity = 1 << 16;

std::string describe(const Touch& touch) {
  return std::string(touch.by) + (touch.writes ? " writes bytes " : " reads bytes ") +
         std::to_string(touch.begin) + " to " + std::to_string(touch.end);
}

}  // namespace

void Clock::raise(std::size_t lane, std::uint64_t count) {
  if (lane >= counts_.size()) counts_.resize(lane + 1);
  counts_[lane] = std::max(counts_[lane], count);
}

void Clock::join(const Clock& other) {
  for (std::size_t i = other.counts_.size(); i-- > 0;) raise(i, other.counts_[i]);
}

bool Clock::covers(const Clock& other) const {
  for (std::size_t i = 0; i < other.counts_.size(); ++i) {
    if (at(i) < other.counts_[i]) return false;
  }
  return true;
}

void Unordered::add(const std::vector<Use>& uses, std::uint64_t flags, std::uint64_t number,
                    std::uint64_t finished) {
  if ((flags & TENON_COMMAND_INDEPENDENT) == 0) entries_.clear();
  while (!entries_.empty() && entries_.front().number <= finished) entries_.pop_front();
  for (const Entry& other : entries_) {
    for (const auto& [buffer, touch] : uses) {
      if (buffer == other.buffer.lock() && (touch.writes || other.touch.writes) &&
          touch.begin < other.touch.end && other.touch.begin < touch.end) {
        throw Violation("a command is said to be independent, but " + describe(touch) +
                        ", and before it " + describe(other.touch));
      }
    }
  }
  for (const Use& use : uses) entries_.push_back({use.buffer, use.touch, number});
}

Device::Device(const Settings& chosen)
    : settings(chosen),
      panel(Panel::find(chosen.label)),
      opened_at_(tenon::cpu::boot_time()),
      random_(chosen.seed) {}

void Device::start() try {
  thread_ = std::thread([this] { run_leftovers(); });
} catch (const std::system_error& error) {
  throw hal::Failure(TENON_OUT_OF_MEMORY,
                     std::string("cannot start the simulator's thread: ") + error.what(),
                     error.code().value());
}

void Device::stop(Lock& lock) {
  stopping_ = true;
  work_arrived_.notify_one();
  stop_asked_.notify_one();
  lock.unlock();
  thread_.join();
}

std::int64_t Device::clock_at(std::int64_t host_time) const {
  const double drift = static_cast<double>(host_time - opened_at_) * settings.clock_drift_ppm / 1e6;
  return host_time + static_cast<std::int64_t>(settings.clock_offset_seconds * 1e9) +
         static_cast<std::int64_t>(drift);
}

std::int64_t Device::now() const { return clock_at(tenon::cpu::boot_time()); }

void Device::note(const Record& record) {
  if (!profiling || record.correlation == 0) return;
  try {
    if (records.size() < record_capacity) return records.push_back(record);
    ++dropped_records;
  } catch (const std::bad_alloc&) {
    ++dropped_records;
  }
}

void Device::take_lane(Stream& stream) {
  std::size_t lane = 0;
  while (lane < lanes_.size() && host_clock.at(lane) < lanes_[lane].last_command) ++lane;
  if (lane == lanes_.size()) lanes_.emplace_back();
  lanes_[lane] = {stream.number};
  stream.lane = lane;
}

void Device::leave_lane(const Stream& stream) {
  lanes_[stream.lane].last_command = stream.clock.at(stream.lane);
}

std::uint64_t Device::advance(Stream& stream) const {
  stream.clock.join(host_clock);
  const std::uint64_t number = stream.clock.at(stream.lane) + 1;
  stream.clock.raise(stream.lane, number);
  return number;
}

void Device::queue(Stream& stream, Command command) {
  command.ticket = ++tickets_;
  const bool is_work = command.work != nullptr;
  stream.queue.push_back(std::move(command));
  if (settings.batch == 0) return wake();
  ++stream.held_back;
  if (is_work && ++stream.held_work == settings.batch) flush(stream);
}

void Device::flush(Stream& stream) {
  if (stream.held_work != 0) ++counter(NPUSIM_SUBMISSIONS);
  for (std::size_t i = stream.queue.size() - stream.held_back; i < stream.queue.size(); ++i) {
    if (stream.queue[i].signalled) stream.queue[i].signalled->held_back = false;
  }
  stream.held_back = stream.held_work = 0;
  wake();
}

std::uint64_t Device::queue_work(Stream& stream, std::shared_ptr<const Work> work,
                                 std::uint64_t correlation, std::uint64_t flags) {
  stream.clock.join(host_clock);
  demand(flags == 0 || settings.batch != 0, "a command has flags that were not asked for");
  if (settings.batch != 0) {
    stream.unordered.add(work->uses, flags, stream.clock.at(stream.lane) + 1,
                         host_clock.at(stream.lane));
    if (flags != 0) ++counter(NPUSIM_INDEPENDENT);
  }
  for (const Use& use : work->uses) {
    demand(use.buffer->handle != nullptr, "a buffer was released");
    demand(stream.clock.covers(use.buffer->birth),
           "a buffer from gc.allocate is used by a stream that is not ordered after that call");
  }
  for (const Use& use : work->uses) check_order(*use.buffer, use.touch, stream.clock);
  const std::uint64_t number = advance(stream);
  for (const Use& use : work->uses) {
    use.buffer->reach(use.touch.begin, use.touch.end);
    const auto [begin, end] = extent(*use.buffer, use.touch);
    use.buffer->touches[{stream.lane, use.touch.writes}].add(begin, end, number, use.touch);
    use.buffer->last_use.raise(stream.lane, number);
  }
  stream.last_use.raise(stream.lane, number);
  if (correlation != 0) ++counter(NPUSIM_TRACING_CALLS);
  queue(stream, {.work = std::move(work), .correlation = correlation});
  return number;
}

std::pair<std::uint64_t, std::uint64_t> Device::extent(const Buffer& buffer,
                                                       const Touch& touch) const {
  const bool divisible =
      buffer.pinned || (settings.info.traits & TENON_TRAIT_DIVISIBLE_BUFFERS) != 0;
  if (divisible) return {touch.begin, touch.end};
  return {0, buffer.bytes};
}

void Device::check_order(Buffer& buffer, const Touch& touch, const Clock& known) const {
  const auto report = [&](const Touch& earlier, const std::string& where) {
    panel->complain(NPUSIM_RACES, "a race on one buffer: " + describe(touch) + ", while " +
                                      describe(earlier) + where + " and may not have finished");
  };
  const auto [begin, end] = extent(buffer, touch);
  for (const Touch* transfer : buffer.transfers) {
    if ((touch.writes || transfer->writes) && begin < transfer->end && transfer->begin < end) {
      return report(*transfer, "");
    }
  }
  std::erase_if(buffer.touches, [&](const auto& entry) {
    return entry.second.last() <= host_clock.at(entry.first.first);
  });
  for (const auto& [key, touches] : buffer.touches) {
    const auto [lane, writes] = key;
    if (!writes && !touch.writes) continue;
    if (const Touch* earlier =
            touches.find(begin, end, std::max(known.at(lane), host_clock.at(lane)))) {
      return report(*earlier, " on stream " + std::to_string(lanes_[lane].stream_number));
    }
  }
}

// SplitMix64.
std::uint64_t Device::draw() {
  std::uint64_t bits = random_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

bool Device::ready(const Stream& stream, std::uint64_t last_ticket) const {
  if (stream.queue.size() == stream.held_back || panel->holds.contains(NPUSIM_ALL_STREAMS) ||
      panel->holds.contains(stream.number)) {
    return false;
  }
  const Command& next = stream.queue.front();
  return next.ticket <= last_ticket && (!next.awaited || next.awaited->state == TENON_OK);
}

// Mostly stays with one stream, so that it can get far ahead of the others.
Stream* Device::choose(std::uint64_t last_ticket) {
  std::vector<Stream*> candidates;
  Stream* previous = nullptr;
  for (const std::shared_ptr<Stream>& stream : streams) {
    if (!ready(*stream, last_ticket)) continue;
    candidates.push_back(stream.get());
    if (stream->number == previous_stream_) previous = stream.get();
  }
  if (candidates.empty()) return nullptr;
  Stream* chosen =
      previous != nullptr && draw() % 8 != 0 ? previous : candidates[draw() % candidates.size()];
  previous_stream_ = chosen->number;
  return chosen;
}

void Device::run_work(Lock& lock, const Work& work, std::uint64_t correlation) {
  std::vector<std::int64_t> times;
  std::exception_ptr failure;
  running_ = true;
  lock.unlock();
  try {
    times.push_back(now());
    for (const Step& step : work.steps) {
      step.run();
      for (const auto& action : step.afterwards) action();
      times.push_back(now());
    }
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  running_ = false;
  for (std::uint32_t i = 1; i < times.size(); ++i) {
    note({work.is_graph ? i : 0, correlation, times[i - 1], times[i], work.steps[i - 1].engine});
  }
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Violation& error) {
    panel->complain(NPUSIM_VIOLATIONS, std::string("the host broke the contract: ") + error.what());
  } catch (const std::exception& error) {
    lose();
    hal::log(TENON_LOG_ERROR,
             std::string("npusim: a command failed, and the device is lost: ") + error.what());
  }
}

void Device::run_next(Lock& lock, Stream& stream) {
  const Command command = std::move(stream.queue.front());
  stream.queue.pop_front();
  if (command.signalled) {
    command.signalled->state = TENON_OK;
    command.signalled->time = now();
  }
  cached_bytes += command.freed_bytes;
  if (command.work) run_work(lock, *command.work, command.correlation);
  std::erase_if(streams, [](const auto& s) { return s->handle == nullptr && s->queue.empty(); });
  panel->changed.notify_all();
}

void Device::wait_for_running_command(Lock& lock) {
  panel->changed.wait(lock, [&] { return !running_; });
}

void Device::run_until(Lock& lock, const std::function<bool()>& finished) {
  bool counted = false;
  while (!finished()) {
    if (Stream* stream = running_ ? nullptr : choose(UINT64_MAX)) {
      run_next(lock, *stream);
      continue;
    }
    if (!running_ && !std::exchange(counted, true)) {
      ++counter(NPUSIM_BLOCKED_WAITS);
      panel->changed.notify_all();
    }
    panel->changed.wait(lock);
  }
}

void Device::run_all(Lock& lock, std::uint64_t last_ticket) {
  for (;;) {
    wait_for_running_command(lock);
    Stream* stream = choose(last_ticket);
    if (stream == nullptr) return;
    run_next(lock, *stream);
  }
}

// Events complete with no further call, so what no host waits for must run some time.
void Device::run_leftovers() {
  Lock lock(panel->mutex);
  if (!stopping_) tenon::cpu::prepare_thread();
  const auto has_work = [&] {
    return std::any_of(streams.begin(), streams.end(),
                       [&](const auto& stream) { return ready(*stream, UINT64_MAX); });
  };
  for (;;) {
    work_arrived_.wait(lock, [&] { return stopping_ || has_work(); });
    const std::uint64_t last_ticket = tickets_;
    const std::chrono::milliseconds lag(settings.lag_milliseconds);
    if (stop_asked_.wait_for(lock, lag, [&] { return stopping_; })) return;
    try {
      run_all(lock, last_ticket);
    } catch (const std::bad_alloc&) {
      hal::host->log(TENON_LOG_ERROR, "npusim: the host is out of memory, and the device is lost");
      lose();
    }
  }
}

void Device::lose() {
  lost = true;
  for (const std::shared_ptr<Stream>& stream : streams) {
    for (const Command& command : stream->queue) {
      if (command.signalled) command.signalled->state = TENON_DEVICE_LOST;
      cached_bytes += command.freed_bytes;
    }
    stream->queue.clear();
    stream->held_back = stream->held_work = 0;
  }
  panel->changed.notify_all();
}

}  // namespace npusim
