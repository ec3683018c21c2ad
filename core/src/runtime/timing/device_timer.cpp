#include "runtime/timing/device_timer.hpp"

#include <algorithm>
#include <cstring>

#include "support/trace/names.hpp"

namespace tenon::detail {
namespace {

using rings::Timing;

constexpr std::uint32_t most_events = 1 << 16;

const tenon_profiler_table* find_profiler(const tenon_plugin& plugin, tenon_device* device) {
  if (!TENON_HAS_FIELD(tenon_plugin, &plugin, find_table) || !plugin.find_table) return nullptr;
  const auto* table = static_cast<const tenon_profiler_table*>(
      plugin.find_table(device, TENON_PROFILER_TABLE, TENON_PROFILER_VERSION));
  const bool whole = table && TENON_HAS_FIELD(tenon_profiler_table, table, read_clocks) &&
                     table->start && table->stop && table->collect && table->read_clocks;
  return whole ? table : nullptr;
}

// Events stand in for a table that fails to start only where they cost the core none of its own.
std::uint32_t share_of_events(const tenon_plugin& plugin, const tenon_device_info& info,
                              bool has_table) {
  if (!TENON_HAS_FIELD(tenon_plugin, &plugin, elapsed_time) || !plugin.elapsed_time) return 0;
  if (info.max_events == 0) return most_events;
  return has_table ? 0 : std::min(info.max_events / 4, most_events);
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
      event_share_(share_of_events(plugin, info, table_ != nullptr)),
      events_(plugin, info, event_share_) {}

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
  events_.start();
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
  }
  events_.stop();
  count_dropped(events_.dropped.exchange(0));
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

void DeviceTimer::collect_events() noexcept {
  for (const auto& [correlation, start, end] : events_.collect()) {
    add({.time = static_cast<std::uint64_t>(start),
         .type = rings::Type::work,
         .place = id_,
         .a = correlation,
         .b = static_cast<std::uint64_t>(end)});
  }
  count_dropped(events_.dropped.exchange(0));
  const std::uint64_t cost = events_.launch_nanoseconds.exchange(0);
  if (ring_) ring_->count_launch_cost(cost);
}

}  // namespace tenon::detail
