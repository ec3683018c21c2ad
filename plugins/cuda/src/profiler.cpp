#include "profiler.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

#include "device.hpp"

namespace tenon::cuda {
namespace {

constexpr std::size_t most_uncollected = 1 << 16;
// Within a quarter of a second, the driver's float has steps of 15 ns or less.
constexpr std::int64_t anchor_reach = 250'000'000;

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

tenon_status start(tenon_device* device, const char* const* /*options*/) {
  return enter(*device, [&] { device->profiler.start(); });
}

tenon_status stop(tenon_device* device) {
  device->profiler.stop();
  return TENON_OK;
}

tenon_status collect(tenon_device* device, tenon_record_sink sink, void* user,
                     std::uint64_t* dropped) {
  return enter(*device, [&] { *dropped = device->profiler.collect(sink, user); });
}

tenon_status read_clocks(tenon_device* device, std::int64_t* device_time, std::int64_t* host_time) {
  return enter(*device, [&] { device->profiler.read_clocks(*device_time, *host_time); });
}

}  // namespace

const tenon_profiler_table profiler_table{.size = sizeof profiler_table,
                                          .start = start,
                                          .stop = stop,
                                          .collect = collect,
                                          .read_clocks = read_clocks};

std::int64_t nanoseconds_between(CUevent start, CUevent end) {
  float milliseconds = 0;
  TENON_CUDA(cuEventElapsedTime, &milliseconds, start, end);
  return std::llround(static_cast<double>(milliseconds) * 1e6);
}

Mark Profiler::record(CUstream stream) {
  EventPool& pool = device_.marks;
  Mark mark(pool.take(), [&pool](CUevent event) { pool.give_back(event); });
  TENON_CUDA(cuEventRecord, mark.get(), stream);
  return mark;
}

Profiler::Span Profiler::begin_span(CUstream stream, std::uint64_t correlation) {
  Span span{.correlation = correlation, .stream = stream};
  try {
    std::unique_lock lock(mutex_);
    const bool has_room = span_count_ < most_uncollected;
    lock.unlock();
    if (has_room) span.start = record(stream);
  } catch (const std::exception&) {
    span = {};
  }
  if (!span.start) ++dropped_;
  return span;
}

void Profiler::end_span(Span&& span) {
  try {
    span.end = record(span.stream);
    const std::lock_guard lock(mutex_);
    spans_[span.stream].push_back(std::move(span));
    ++span_count_;
  } catch (const std::exception&) {
    ++dropped_;
  }
}

void Profiler::start() {
  std::int64_t device_time = 0;
  std::int64_t host_time = 0;
  read_clocks(device_time, host_time);
  running_ = true;
}

void Profiler::read_clocks(std::int64_t& device_time, std::int64_t& host_time) {
  const std::int64_t before = boot_time();
  const Mark now = record(device_.idle_stream());
  TENON_CUDA(cuEventSynchronize, now.get());
  host_time = before + (boot_time() - before) / 2;
  device_time = time_of(now);
}

std::int64_t Profiler::time_of(const Mark& mark) {
  const std::lock_guard lock(anchor_mutex_);
  const std::int64_t since = anchor_ ? nanoseconds_between(anchor_.get(), mark.get()) : 0;
  if (anchor_ && std::abs(since) < anchor_reach) return anchor_time_ + since;
  anchor_ = mark;
  return anchor_time_ += since;
}

// A stream's spans finish in order, so those behind a pending one are not looked at.
std::deque<Profiler::Span> Profiler::take_finished() {
  std::deque<Span> finished;
  const std::lock_guard lock(mutex_);
  for (auto& [stream, spans] : spans_) {
    while (!spans.empty() && driver.cuEventQuery(spans.front().end.get()) != CUDA_ERROR_NOT_READY) {
      finished.push_back(std::move(spans.front()));
      spans.pop_front();
      --span_count_;
    }
  }
  std::erase_if(spans_, [](const auto& entry) { return entry.second.empty(); });
  // The core numbers commands as it queues them, so in this order the anchor moves steadily on.
  std::ranges::stable_sort(finished, {}, &Span::correlation);
  return finished;
}

std::uint64_t Profiler::collect(tenon_record_sink sink, void* user) {
  for (const Span& span : take_finished()) {
    try {
      tenon_profile_record record{.size = sizeof record, .correlation = span.correlation};
      record.start = time_of(span.start);
      record.end = record.start + nanoseconds_between(span.start.get(), span.end.get());
      sink(user, &record);
    } catch (const hal::Failure&) {
      ++dropped_;
    }
  }
  return dropped_.exchange(0);
}

void Profiler::clear() {
  spans_.clear();
  span_count_ = 0;
  anchor_ = {};
}

}  // namespace tenon::cuda
