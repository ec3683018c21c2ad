#include "profiler.hpp"

#include <cmath>
#include <ctime>
#include <utility>

#include "objects.hpp"

namespace tenon::vulkan {
namespace {

using hal::guard;

constexpr std::size_t most_timings = std::size_t{1} << 18;

std::int64_t boot_time() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

tenon_status start(tenon_device* device, const char* const* /*options*/) {
  return guard([&] { device->profiler.start(); });
}

tenon_status stop(tenon_device* device) {
  device->profiler.stop();
  return TENON_OK;
}

tenon_status collect(tenon_device* device, tenon_record_sink sink, void* user,
                     std::uint64_t* dropped) {
  return guard([&] { *dropped = device->profiler.collect(sink, user); });
}

tenon_status read_clocks(tenon_device* device, std::int64_t* device_time, std::int64_t* host_time) {
  return guard([&] { device->profiler.read_clocks(*device_time, *host_time); });
}

}  // namespace

std::int64_t ticks_between(const Adapter& adapter, std::uint64_t from, std::uint64_t to) {
  const std::uint32_t spare = 64 - adapter.timestamp_bits;
  return static_cast<std::int64_t>((to - from) << spare) >> spare;
}

std::int64_t nanoseconds_of(const Adapter& adapter, std::int64_t ticks) {
  return std::llround(static_cast<double>(ticks) * adapter.properties.limits.timestampPeriod);
}

void Profiler::start() {
  std::int64_t unused = 0;
  read_clocks(unused, unused);
  const std::scoped_lock lock(mutex_);
  pending_.clear();
  count_ = 0;
  on_ = true;
}

// The command is queued by now, so a failure costs only its record.
void Profiler::keep(Stream& stream, Timing timing) noexcept {
  std::unique_lock lock(mutex_, std::defer_lock);
  try {
    timing.end = stream.timestamp();
    lock.lock();
    if (count_ < most_timings) {
      pending_[timing.end.point.timeline.get()].push_back(std::move(timing));
      ++count_;
      return;
    }
  } catch (const std::exception&) {
    if (!lock) lock.lock();
  }
  ++dropped_;
}

std::uint64_t Profiler::collect(tenon_record_sink sink, void* user) {
  std::vector<Timing> ended;
  std::unique_lock lock(mutex_);
  for (auto& [timeline, timings] : pending_) {
    for (; !timings.empty() && timings.front().end.point.is_done(); timings.pop_front()) {
      ended.push_back(std::move(timings.front()));
      --count_;
    }
  }
  std::erase_if(pending_, [](const auto& entry) { return entry.second.empty(); });
  const std::uint64_t dropped = std::exchange(dropped_, 0);
  lock.unlock();
  for (const Timing& timing : ended) {
    const tenon_profile_record record{.size = sizeof record,
                                      .graph_node = timing.graph_node,
                                      .correlation = timing.correlation,
                                      .start = time_at(*timing.start.ticks),
                                      .end = time_at(*timing.end.ticks)};
    sink(user, &record);
  }
  return dropped;
}

std::int64_t Profiler::time_at(std::uint64_t ticks) const {
  const Adapter& adapter = context_.adapter;
  return nanoseconds_of(adapter,
                        elapsed_ + ticks_between(adapter, reading_.value_or(ticks), ticks));
}

void Profiler::read_clocks(std::int64_t& device_time, std::int64_t& host_time) {
  const VkCalibratedTimestampInfoEXT info{.sType = VK_STRUCTURE_TYPE_CALIBRATED_TIMESTAMP_INFO_EXT,
                                          .timeDomain = VK_TIME_DOMAIN_DEVICE_EXT};
  std::uint64_t ticks = 0, deviation = 0;
  const std::int64_t before = boot_time();
  context_.check(
      context_.vk.GetCalibratedTimestampsEXT(context_.device, 1, &info, &ticks, &deviation),
      "vkGetCalibratedTimestampsEXT");
  host_time = before + (boot_time() - before) / 2;
  elapsed_ += ticks_between(context_.adapter, reading_.value_or(ticks), ticks);
  reading_ = ticks;
  device_time = time_at(ticks);
}

const tenon_profiler_table profiler_table{.size = sizeof profiler_table,
                                          .start = start,
                                          .stop = stop,
                                          .collect = collect,
                                          .read_clocks = read_clocks};

}  // namespace tenon::vulkan
