#include "runtime/timing/device_timer.hpp"

#include <algorithm>
#include <cstring>

#include "support/trace/names.hpp"

namespace tenon::detail {
namespace {

using rings::Timing;

constexpr std::uint32_t most_events = 1 << 16;

// Timed events give intervals but no clock reading. A command starts no earlier than its launch,
// nor than the end of the one before it plus the interval between them. Counting intervals a little
// short keeps that estimate from ever running ahead, on a clock up to 500 ppm fast.
std::int64_t shortened(std::int64_t interval) { return interval - interval / 2000; }

const tenon_profiler_table* find_profiler(const tenon_plugin& plugin, tenon_device* device) {
  if (!TENON_HAS_FIELD(tenon_plugin, &plugin, find_table) || !plugin.find_table) return nullptr;
  const auto* table = static_cast<const tenon_profiler_table*>(
      plugin.find_table(device, TENON_PROFILER_TABLE, TENON_PROFILER_VERSION));
  const bool whole = table && TENON_HAS_FIELD(tenon_profiler_table, table, read_clocks) &&
                     table->start && table->stop && table->collect && table->read_clocks;
  return whole ? table : nullptr;
}

std::uint64_t name_id(const char* text) { return text ? rings::intern(text).id : 0; }

}  // namespace

DeviceTimer::DeviceTimer(std::uint32_t id, std::string_view name, const tenon_device_info& info,
                         const tenon_plugin& plugin, tenon_device* device)
    : id_(id),
      label_(std::string(name) + '\0' +
             std::string(info.name, strnlen(info.name, sizeof info.name))),
      plugin_(plugin),
      device_(device),
      table_(find_profiler(plugin, device)),
      event_flags_((info.traits & TENON_TRAIT_BATCHES) != 0 ? TENON_EVENT_TIMED | TENON_EVENT_LAZY
                                                            : TENON_EVENT_TIMED) {
  // Events stand in for a table that fails to start only where they cost the core none of its own.
  if (TENON_HAS_FIELD(tenon_plugin, &plugin, elapsed_time) && plugin.elapsed_time) {
    if (info.max_events == 0) {
      event_share_ = most_events;
    } else if (!table_) {
      event_share_ = std::min(info.max_events / 4, most_events);
    }
  }
}

void DeviceTimer::start(std::shared_ptr<rings::Ring> ring, const char* const* options) {
  const std::lock_guard lock(mutex_);
  if (!keeps_times_) begin_timing(options);
  ring_ = std::move(ring);
  rings::declare(rings::Declared::device, id_, static_cast<std::uint32_t>(timing_.load()), label_);
}

void DeviceTimer::collect() noexcept {
  const std::lock_guard lock(mutex_);
  collect_now();
}

void DeviceTimer::stop() noexcept {
  const std::lock_guard lock(mutex_);
  keeps_times_ ? collect_now() : end_timing();
  ring_.reset();
}

void DeviceTimer::keep_times(bool on) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(keeps_times_, on) == on) return;
  times_.clear();
  const char* const no_options = nullptr;
  if (!ring_) on ? begin_timing(&no_options) : end_timing();
}

std::optional<DeviceTimer::Times> DeviceTimer::take_times(std::uint64_t correlation) {
  const std::lock_guard lock(mutex_);
  const auto entry = times_.extract(correlation);
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

void DeviceTimer::begin_timing(const char* const* options) {
  timing_ = start_table(options) ? Timing::plugin : event_share_ ? Timing::events : Timing::host;
}

void DeviceTimer::collect_now() noexcept {
  if (timing_ == Timing::plugin) {
    take_table_records();
    read_clocks();  // afterwards, so that every record lies between two readings
    write_table_records();
  } else if (timing_ == Timing::events) {
    collect_events();
  }
}

void DeviceTimer::end_timing() noexcept {
  if (timing_ == Timing::plugin) {
    read_clocks();
    table_->stop(device_);
    take_table_records();
    write_table_records();
  } else if (timing_ == Timing::events) {
    collect_events();
    for (const auto& [id, stream] : streams_) {
      count_dropped(stream.pending.size());
      release(stream.last_end);
      for (const TimedCommand& command : stream.pending) {
        release(command.start);
        release(command.end);
      }
    }
    streams_.clear();
  }
  timing_ = Timing::host;
}

void DeviceTimer::add(const rings::Record& work) noexcept {
  if (ring_ && (work.a & unrecorded) == 0) ring_->add(work);
  if (!keeps_times_ || work.a == 0) return;
  // A graph has a record for each node.
  const Times own{static_cast<std::int64_t>(work.time), static_cast<std::int64_t>(work.b)};
  Times& all = times_.try_emplace(work.a, own).first->second;
  all = {std::min(all.start, own.start), std::max(all.end, own.end)};
}

void DeviceTimer::count_dropped(std::uint64_t count) noexcept {
  if (ring_) ring_->count_dropped(count);
}

bool DeviceTimer::start_table(const char* const* options) {
  if (!table_ || table_->start(device_, options) != TENON_OK) return false;
  clock_ = {};
  read_clocks();
  if (clock_.empty()) table_->stop(device_);
  return !clock_.empty();
}

// The quickest of a few readings is the one least likely to have been interrupted.
void DeviceTimer::read_clocks() noexcept {
  std::int64_t best_took = INT64_MAX;
  std::int64_t best_device = 0;
  std::int64_t best_host = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::int64_t device = 0;
    std::int64_t host = 0;
    const std::int64_t began = rings::boot_time();
    if (table_->read_clocks(device_, &device, &host) != TENON_OK) continue;
    const std::int64_t took = rings::boot_time() - began;
    if (took >= best_took) continue;
    best_took = took;
    best_device = device;
    best_host = host;
  }
  if (best_took != INT64_MAX) clock_.add(best_device, best_host);
}

void DeviceTimer::take_table_records() noexcept {
  const auto sink = [](void* user, const tenon_profile_record* given) {
    auto& self = *static_cast<DeviceTimer*>(user);
    // A whole record is read in place: a copy would wait for the plugin's narrow stores.
    tenon_profile_record padded;
    if (given->size < sizeof padded) std::memcpy(&(padded = {}), given, given->size);
    const tenon_profile_record& record = given->size < sizeof padded ? padded : *given;
    rings::Record& work = self.taken_.emplace_back();
    work.time = static_cast<std::uint64_t>(record.start);
    work.type = rings::Type::work;
    work.flag = record.graph_node != 0;
    work.place = self.id_;
    work.a = record.correlation;
    work.b = static_cast<std::uint64_t>(record.end);
    work.c = record.graph_node != 0 ? record.graph_node : name_id(record.name);
    work.d = name_id(record.engine);
  };
  std::uint64_t dropped = 0;
  if (table_->collect(device_, sink, this, &dropped) == TENON_OK) count_dropped(dropped);
}

void DeviceTimer::write_table_records() noexcept {
  for (rings::Record& record : taken_) {
    record.time = clock_.to_host(static_cast<std::int64_t>(record.time));
    record.b = clock_.to_host(static_cast<std::int64_t>(record.b));
    add(record);
  }
  taken_.clear();
}

// Recording an event may block on a full queue, so neither half holds the lock meanwhile.
void DeviceTimer::Timed::begin(DeviceTimer& timer, std::uint32_t stream_id, tenon_stream* stream,
                               std::uint64_t correlation) noexcept {
  {
    const std::lock_guard lock(timer.mutex_);
    if (timer.events_held_ + 2 > timer.event_share_) timer.collect_events();
    if (timer.events_held_ + 2 > timer.event_share_) return timer.count_dropped(1);
    timer.events_held_ += 2;
  }
  timer_ = &timer;
  stream_id_ = stream_id;
  stream_ = stream;
  correlation_ = correlation;
  launched_ = rings::boot_time();
  if (timer.plugin_.record_event(stream, timer.event_flags_, &start_) != TENON_OK) start_ = nullptr;
}

void DeviceTimer::Timed::end() noexcept {
  DeviceTimer& timer = *timer_;
  tenon_event* end = nullptr;
  if (start_ != nullptr &&
      timer.plugin_.record_event(stream_, timer.event_flags_, &end) != TENON_OK) {
    end = nullptr;
  }
  const std::lock_guard lock(timer.mutex_);
  if (end != nullptr && timer.timing_ == Timing::events) {
    return timer.streams_[stream_id_].pending.push_back({start_, end, launched_, correlation_});
  }
  timer.count_dropped(1);
  for (tenon_event* const event : {start_, end}) {
    if (event != nullptr) timer.plugin_.release_event(event);
  }
  timer.events_held_ -= 2;
}

void DeviceTimer::collect_events() noexcept {
  for (auto next = streams_.begin(); next != streams_.end();) {
    TimedStream& stream = next->second;
    while (!stream.pending.empty() &&
           plugin_.query_event(stream.pending.front().end) != TENON_BUSY) {
      finish_first(stream);
    }
    if (stream.pending.empty()) {
      release(stream.last_end);
      next = streams_.erase(next);
    } else {
      ++next;
    }
  }
}

void DeviceTimer::finish_first(TimedStream& stream) noexcept {
  const TimedCommand command = stream.pending.front();
  stream.pending.pop_front();
  std::int64_t start = command.launched;
  std::int64_t interval = 0;
  if (stream.last_end &&
      plugin_.elapsed_time(stream.last_end, command.start, &interval) == TENON_OK) {
    start = std::max(start, stream.last_end_time + shortened(interval));
  }
  stream.last_end_time = start;
  if (plugin_.elapsed_time(command.start, command.end, &interval) == TENON_OK) {
    stream.last_end_time += shortened(interval);
    add({.time = static_cast<std::uint64_t>(start),
         .type = rings::Type::work,
         .place = id_,
         .a = command.correlation,
         .b = static_cast<std::uint64_t>(stream.last_end_time)});
  } else {
    count_dropped(1);
  }
  release(command.start);
  release(std::exchange(stream.last_end, command.end));
}

void DeviceTimer::release(tenon_event* event) noexcept {
  if (event == nullptr) return;
  plugin_.release_event(event);
  --events_held_;
}

}  // namespace tenon::detail
