// The profiler table, from the times that the driver keeps in events.
#include <ctime>
#include <limits>

#include "objects.hpp"

namespace tenon::opencl {
namespace {

using hal::guard;

// Each timing holds events of the driver's until it is collected.
constexpr std::size_t most_timings = std::size_t{1} << 18;
// A driver need not start commands before a flush, and a flush for each would be slow.
constexpr std::uint32_t commands_per_flush = 32;

tenon_status start(tenon_device* device, const char* const* /*options*/) {
  return guard([&] {
    Recording& recording = device->recording;
    const std::scoped_lock lock(recording.mutex);
    recording.timings = {};
    recording.on = true;
  });
}

tenon_status stop(tenon_device* device) {
  device->recording.on = false;
  return TENON_OK;
}

// False if the command failed, or its queue was adopted and keeps no times.
bool report(const Timing& timing, tenon_record_sink sink, void* user) {
  tenon_profile_record record{.size = sizeof record, .correlation = timing.correlation};
  try {
    record.start = time_of(timing.first, timing.start);
    record.end = std::max(record.start, time_of(timing.last_event(), CL_PROFILING_COMMAND_END));
  } catch (const hal::Failure&) {
    return false;
  }
  sink(user, &record);
  return true;
}

tenon_status collect(tenon_device* device, tenon_record_sink sink, void* user,
                     std::uint64_t* dropped) {
  return guard([&] {
    Recording& recording = device->recording;
    std::deque<Timing> ended;
    {
      const std::scoped_lock lock(recording.mutex);
      recording.timings.take_ended([&](Timing&& timing) { ended.push_back(std::move(timing)); });
      *dropped = std::exchange(recording.dropped, 0);
    }
    for (const Timing& timing : ended) {
      if (!report(timing, sink, user)) ++*dropped;
    }
  });
}

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// OpenCL 1.2 cannot read the device's clock, but stamps each command with it as it is queued. Of a
// few markers, the one that was queued fastest gives the closest pair.
tenon_status read_clocks(tenon_device* device, std::int64_t* device_time, std::int64_t* host_time) {
  return guard([&] {
    std::int64_t shortest = std::numeric_limits<std::int64_t>::max();
    Event best;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const std::int64_t before = boot_time();
      Event marker = enqueue_marker(device->clock_queue.get());
      const std::int64_t taken = boot_time() - before;
      if (taken >= shortest) continue;
      shortest = taken;
      best = std::move(marker);
      *host_time = before + taken / 2;
    }
    check(clFinish(device->clock_queue.get()), "clFinish");
    *device_time = time_of(best, CL_PROFILING_COMMAND_QUEUED);
  });
}

}  // namespace

void keep_times(tenon_stream& stream) {
  if (stream.adopted || stream.untimed_queue) return;
  const tenon_device& device = *stream.device;
  Queue timed = create_queue(device.context.get(), device.id, CL_QUEUE_PROFILING_ENABLE);
  const Event earlier = enqueue_marker(stream.queue.get());
  check(clFlush(stream.queue.get()), "clFlush");
  enqueue_wait(timed.get(), earlier);
  // Releasing the old queue here would make some drivers wait for it.
  stream.untimed_queue = std::exchange(stream.queue, std::move(timed));
}

Command::Command(tenon_stream& stream, std::uint64_t correlation) : stream_(&stream) {
  stream.unmarked = true;
  if (correlation == 0 || !stream.device->recording.on) return;
  keep_times(stream);
  timing_.correlation = correlation;
}

cl_event* Command::next_event() {
  if (timing_.correlation == 0) return nullptr;
  return (timing_.first ? timing_.last : timing_.first).receive();
}

void Command::begin_foreign() {
  if (timing_.correlation == 0 || timing_.first) return;
  timing_.first = enqueue_marker(stream_->queue.get());
  timing_.start = CL_PROFILING_COMMAND_END;
}

void Command::end_foreign() {
  if (timing_.correlation != 0) timing_.last = enqueue_marker(stream_->queue.get());
}

void Command::finish() {
  if (++stream_->unflushed == commands_per_flush) {
    stream_->unflushed = 0;
    clFlush(stream_->queue.get());  // a failure shows in the next event
  }
  if (!timing_.first) return;
  Recording& recording = stream_->device->recording;
  const std::scoped_lock lock(recording.mutex);
  if (recording.timings.size() < most_timings) {
    recording.timings.add(stream_->queue.get(), std::move(timing_));
  } else {
    ++recording.dropped;
  }
}

const tenon_profiler_table profiler_table{.size = sizeof profiler_table,
                                          .start = start,
                                          .stop = stop,
                                          .collect = collect,
                                          .read_clocks = read_clocks};

}  // namespace tenon::opencl
