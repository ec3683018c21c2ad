#include "record/translator.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace tenon::profiler {
namespace {

using detail::rings::CommandKind;
using detail::rings::WaitCause;
using rings::Record;
using rings::Type;

// Per thread. Work whose launch is older than this is shown without its name and arrow.
constexpr std::uint64_t remembered_launches = 1 << 20;
constexpr std::size_t most_lanes = 16;

std::vector<std::string> split_at_nul(std::string_view text) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    parts.emplace_back(text.substr(0, text.find('\0')));
    text.remove_prefix(std::min(parts.back().size() + 1, text.size()));
  }
  return parts;
}

std::string_view timing_name(rings::Timing timing) {
  return timing == rings::Timing::plugin   ? "plugin"
         : timing == rings::Timing::events ? "events"
                                           : "host";
}

std::string_view wait_name(WaitCause cause) {
  switch (cause) {
    case WaitCause::stream:
      return "wait for stream";
    case WaitCause::event:
      return "wait for event";
    case WaitCause::host_read:
      return host_read_name;
    case WaitCause::memory:
      return "wait for memory";
    case WaitCause::host_step:
      return "wait for operands";
    case WaitCause::staging:
      return "wait for pinned memory";
  }
  return "wait";
}

// The kind of the device's slice, and the name that it always has, if any.
std::pair<Kind, std::string_view> work_of(CommandKind kind) {
  switch (kind) {
    case CommandKind::graph:
      return {Kind::graph, {}};
    case CommandKind::upload:
      return {Kind::upload, "upload"};
    case CommandKind::download:
      return {Kind::download, "download"};
    case CommandKind::device_copy:
      return {Kind::device_copy, "device copy"};
    case CommandKind::pageable_upload:
      return {Kind::upload, "upload (pageable)"};
    case CommandKind::pageable_download:
      return {Kind::download, "download (pageable)"};
    default:
      return {Kind::kernel, {}};
  }
}

std::int64_t number(std::uint64_t value) { return static_cast<std::int64_t>(value); }

std::int64_t whole(double value) { return value > 0 && value < 1e18 ? std::llround(value) : 0; }

std::uint64_t launch_slot(std::uint64_t correlation) {
  return (correlation - 1) % remembered_launches;
}

}  // namespace

void Translator::declare(const rings::Declaration& declaration, std::string bytes) {
  if (output_.full()) return;
  switch (declaration.what) {
    case rings::Declared::process:
      pid_ = static_cast<int>(declaration.id);
      process_ = writer_.add_process(pid_, split_at_nul(bytes));
      allocate_name_ = writer_.intern("allocate");
      free_name_ = writer_.intern("free");
      return;
    case rings::Declared::name:
      if (declaration.id == texts_.size()) texts_.push_back({std::move(bytes)});
      return;
    case rings::Declared::device: {
      std::vector<std::string> parts = split_at_nul(bytes);
      parts.resize(2);
      const auto timing = static_cast<rings::Timing>(declaration.parent);
      Place& device = places_[declaration.id];
      device.device = declaration.id;
      device.track = writer_.add_device(process_, parts[0], parts[1], timing_name(timing));
      device.host_timed = timing == rings::Timing::host;
      device.work.name = "unattributed";
      return;
    }
    case rings::Declared::stream: {
      const auto [entry, added] = places_.try_emplace(declaration.id);
      if (!added) return;
      const Place& device = place(declaration.parent);
      Place& stream = entry->second;
      if (bytes.empty()) bytes = "stream " + std::to_string(declaration.id);
      if (device.host_timed) bytes += " (host time)";
      stream.device = declaration.parent;
      stream.track = writer_.add_lane(device.track, bytes);
      stream.work = {bytes, {{stream.track, 0}}, /*in_order=*/true};
      stream.graph_nodes = {bytes + " (graph nodes)", {}, /*in_order=*/true};
      return;
    }
  }
}

const std::string& Translator::text(std::uint64_t id) const {
  return texts_[id < texts_.size() ? id : 0].bytes;
}

Translator::Name Translator::name(std::uint64_t id) {
  Text& entry = texts_[id < texts_.size() ? id : 0];
  if (entry.name == Name{})
    entry.name = writer_.intern(entry.bytes.empty() ? "(unnamed)" : entry.bytes);
  return entry.name;
}

TraceWriter::Value Translator::value(std::uint64_t id) {
  Text& entry = texts_[id < texts_.size() ? id : 0];
  if (entry.value == TraceWriter::Value{}) entry.value = writer_.intern_value(entry.bytes);
  return entry.value;
}

TraceWriter::Field Translator::site_field(Sites::Id site) {
  return {Key::site, sites_.value(site, writer_, [&](std::uint32_t id) -> const std::string& {
            return text(id);
          })};
}

rings::Description Translator::description(std::uint32_t id, std::uint64_t index) const {
  rings::Description found{};
  const std::string& bytes = text(id);
  if (index < bytes.size() / sizeof found)
    std::memcpy(&found, &bytes[index * sizeof found], sizeof found);
  return found;
}

Translator::Place& Translator::place(std::uint64_t id) { return places_[id]; }

void Translator::take_host(std::uint32_t ring, const Record& record, std::int64_t time) {
  Thread& thread = threads_[ring];
  if (record.type == Type::thread) {
    if (output_.full()) return;
    thread.track = writer_.add_thread(pid_, static_cast<int>(record.b), text(record.a));
    return;
  }
  time = thread.last_time = record.time == 0 ? thread.last_time : std::max(time, thread.last_time);
  if (record.type < Type::end) {
    begin(thread, record, time);
  } else if (record.type == Type::end) {
    end(thread, time, record.a);
  } else if (record.type == Type::padding) {
    thread.paddings.add({number(record.a), number(record.b)});
    thread.shared_paddings =
        thread.paddings.empty() ? nullptr : std::make_shared<Paddings>(thread.paddings);
  } else if (output_.admit()) {
    instant(thread, record, time);
  }
}

void Translator::begin(Thread& thread, const Record& record, std::int64_t time) {
  const bool replaying =
      record.type == Type::replay || (!thread.open.empty() && thread.open.back().replaying);
  Sites::Id site = thread.open.empty() ? 0 : thread.open.back().site;
  if ((record.type == Type::span || record.type == Type::origin) && !output_.totals.capped) {
    site = sites_.inside(site, static_cast<std::uint32_t>(record.a));
  }
  thread.open.push_back({record.type != Type::origin && output_.admit(), replaying, site, 0});
  if (!thread.open.back().written) return;
  ++output_.open_slices;
  if (record.type == Type::span)
    return writer_.begin(thread.track, time, Kind::span, name(record.a));
  if (record.type == Type::command) return begin_command(thread, record, time);

  const TraceWriter::Field on{Key::track, track_field(record.place)};
  const TraceWriter::Field at = site_field(site);
  const auto write = [&](Kind kind, Name label, TraceWriter::Fields fields) {
    writer_.begin(thread.track, time, kind, label, fields);
  };
  switch (record.type) {
    case Type::host_wait:
      precedents_.end_chains();
      return write(Kind::host_wait, writer_.intern(wait_name(static_cast<WaitCause>(record.flag))),
                   {on, at, {Key::drains, record.extra}});
    case Type::device_sync:
      return write(Kind::device_sync, writer_.intern("wait for device"),
                   {on, at, {Key::busy_streams, number(record.a)}});
    case Type::compile:
      return write(Kind::compile, name(record.a),
                   {on,
                    at,
                    {Key::cause, text(record.b)},
                    {Key::after_warmup, record.flag},
                    {Key::operand, text(record.c)},
                    {Key::dimension, record.extra},
                    {Key::extent, number(record.d)}});
    case Type::fallback:
      return write(Kind::fallback, name(record.a),
                   {on, at, {Key::cause, text(record.b)}, {Key::shapes, value(record.c)}});
    case Type::driver_allocation:
    case Type::driver_free: {
      const bool frees = record.type == Type::driver_free;
      return write(frees ? Kind::driver_free : Kind::driver_allocation,
                   writer_.intern(frees ? "driver free" : "driver allocation"),
                   {on, at, {Key::bytes, number(record.a)}, {Key::pinned, record.flag}});
    }
    case Type::replay:
      return write(Kind::replay, name(record.a), {on, at, {Key::nodes, number(record.b)}});
    case Type::loader_stall:
      return write(Kind::loader_stall, writer_.intern("wait for loader"), {at});
    case Type::staging:
      return write(Kind::staging, writer_.intern("staging"), {at, {Key::bytes, number(record.a)}});
    case Type::save:
      return write(Kind::save, name(record.a), {at});
    case Type::load:
      return write(Kind::load, name(record.a), {at});
    case Type::collective:
      return write(Kind::collective, name(record.a), {at, {Key::rank, number(record.b)}});
    default:
      return write(Kind::host_step, name(record.a), {at});
  }
}

void Translator::begin_command(Thread& thread, const Record& record, std::int64_t time) {
  const auto [kind, fixed_name] = work_of(static_cast<CommandKind>(record.flag));
  const Place& stream = place(record.place);
  const auto described = static_cast<std::uint32_t>(record.a >> 32);
  const bool replayed = thread.open.back().replaying;
  // A replay's temporaries share their memory's history, so nothing is known of their order.
  const bool elementwise = kind == Kind::kernel && !replayed &&
                           description(described).kernel_class == rings::KernelClass::elementwise;
  if (!is_copy(kind)) thread.paddings.note_kernel();
  const Launch launch{
      .correlation = record.c,
      .flow = ++output_.last_flow,
      .time = time,
      .detail = record.b,
      .stream = record.place,
      .name = fixed_name.empty() ? name(record.a & UINT32_MAX) : writer_.intern(fixed_name),
      .description = described,
      .site = thread.open.back().site,
      .paddings = thread.shared_paddings,
      .kind = kind,
      .replayed = replayed,
      .repeated = precedents_.repeats(record.d),
      .chained = precedents_.continues_chain(record.place, elementwise, record.extra)};
  const std::uint64_t slot = launch_slot(launch.correlation);
  if (slot >= thread.launches.size()) thread.launches.resize(slot + 1);
  thread.launches[slot] = launch;
  if (place(stream.device).host_timed) thread.open.back().host_timed_command = launch.correlation;
  writer_.begin(thread.track, time, Kind::launch, launch.name,
                {{Key::track, number(stream.track)},
                 {Key::copy, is_copy(kind)},
                 {Key::replayed, launch.replayed}},
                launch.flow);
}

void Translator::end(Thread& thread, std::int64_t time, std::uint64_t bytes) {
  if (thread.open.empty()) return;
  const Open open = thread.open.back();
  thread.open.pop_back();
  if (!open.written) return;
  --output_.open_slices;
  writer_.end(thread.track, time, {{Key::bytes, number(bytes)}});
  const Launch* launch = find_launch(open.host_timed_command);
  if (launch && output_.admit()) {
    Place& stream = place(launch->stream);
    write_work(place(stream.device), stream.work, *launch,
               description(launch->kind == Kind::graph ? 0 : launch->description), launch->time,
               time);
  }
}

void Translator::instant(Thread& thread, const Record& record, std::int64_t time) {
  if (record.type == Type::counter) {
    Track& track = counters_[record.a];
    if (track == 0) track = writer_.add_counter(process_, text(record.a), false);
    writer_.counter(track, time, std::bit_cast<double>(record.b));
  } else if (record.type == Type::step) {
    thread.paddings.note_step();
    if (thread.paddings.empty()) thread.shared_paddings = nullptr;
    precedents_.end_chains();
    writer_.instant(thread.track, time, Kind::step, name(Kind::step));
  } else if (record.type == Type::stream_wait) {
    const std::string other = record.a == 0 ? "an event" : place(record.a).work.name;
    writer_.instant(thread.track, time, record.flag ? Kind::explicit_wait : Kind::inserted_wait,
                    writer_.intern(place(record.place).work.name + " waits for " + other),
                    {{Key::track, track_field(record.place)}, {Key::redundant, record.extra}});
  } else if (record.type == Type::memory) {
    memory(thread, record, time);
  }
}

void Translator::memory(const Thread& thread, const Record& record, std::int64_t time) {
  Place& device = place(record.place);
  if (device.live == 0) {
    device.live = writer_.add_counter(device.track, "live memory", true);
    device.cached = writer_.add_counter(device.track, "cached memory", true);
    device.reserved = writer_.add_counter(device.track, "reserved memory", true);
  }
  const std::int64_t live = number(record.c);
  const std::int64_t reserved = number(record.d);
  writer_.instant(thread.track, time, Kind::memory,
                  number(record.b) > 0 ? allocate_name_ : free_name_,
                  {{Key::track, number(device.track)},
                   {Key::id, number(record.a)},
                   {Key::bytes, number(record.b)},
                   {Key::live, live},
                   {Key::reserved, reserved}});
  writer_.counter(device.live, time, static_cast<double>(live));
  writer_.counter(device.cached, time, static_cast<double>(reserved - live));
  if (reserved != device.last_reserved)
    writer_.counter(device.reserved, time, static_cast<double>(reserved));
  device.last_reserved = reserved;
}

Translator::Launch* Translator::find_launch(std::uint64_t correlation) {
  if (correlation == 0) return nullptr;
  const auto thread = threads_.find(correlation >> rings::correlation_count_bits);
  const std::uint64_t slot = launch_slot(correlation);
  if (thread == threads_.end() || slot >= thread->second.launches.size()) return nullptr;
  Launch& launch = thread->second.launches[slot];
  return launch.correlation == correlation ? &launch : nullptr;
}

void Translator::take_work(const Record& record) {
  if (!output_.admit()) return;
  Launch* found = find_launch(record.a);
  Launch work =
      found ? *found : Launch{.stream = record.place, .name = name(record.flag ? 0 : record.c)};
  if (found) found->flow = 0;  // of several records for one launch, the first gets the arrow
  Place& device = place(record.place);
  Lanes* lanes = &place(work.stream).work;
  rings::Description call = description(work.kind == Kind::graph ? 0 : work.description);
  if (record.flag && found) {
    call = description(work.kind == Kind::graph ? work.description : 0, record.c - 1);
    work = {.flow = work.flow,
            .time = work.time,
            .name = name(call.name),
            .site = sites_.inside(work.site, call.site),
            .paddings = work.paddings,
            .kind = Kind::graph_node,
            .replayed = true};
    lanes = &place(found->stream).graph_nodes;
  }
  if (record.d != 0) {
    lanes = &device.engines[2 * record.d + record.flag];
    if (lanes->name.empty()) lanes->name = text(record.d) + (record.flag ? " (graph nodes)" : "");
  }
  // What is left of the clocks' error must not put work before its launch.
  const std::int64_t start = std::max(number(record.time), work.time);
  write_work(device, *lanes, work, call, start, std::max(number(record.b), start));
}

void Translator::write_work(Place& device, Lanes& lanes, const Launch& launch,
                            const rings::Description& call, std::int64_t start, std::int64_t end) {
  // An overlap this small is the clocks' rounding, not concurrency.
  constexpr std::int64_t slack = 1000;
  auto lane = std::ranges::find_if(lanes.lanes, [&](const auto& candidate) {
    // On a stream, what a command shares with the one before it is counted once.
    return candidate.free_at <= start + slack || (lanes.in_order && candidate.free_at <= end);
  });
  if (lane == lanes.lanes.end() && lanes.lanes.size() < most_lanes) {
    lane = lanes.lanes.insert(lane, {writer_.add_lane(device.track, lanes.name), 0});
  } else if (lane == lanes.lanes.end()) {
    lane = std::ranges::min_element(lanes.lanes, {}, &Lanes::Lane::free_at);
  }
  start = std::max(start, lane->free_at);
  lane->free_at = std::max(start, end);
  const Padding padding = launch.paddings ? launch.paddings->of(call.rows) : Padding{};
  writer_.begin(lane->track, start, launch.kind, launch.name,
                {{Key::bytes, is_copy(launch.kind) ? number(launch.detail) : whole(call.bytes)},
                 {Key::operations, whole(call.operations)},
                 {Key::shapes, value(call.shapes)},
                 site_field(launch.site),
                 {Key::used, padding.used},
                 {Key::padded, padding.padded},
                 {Key::layout, call.kernel_class == rings::KernelClass::layout},
                 {Key::chained, launch.chained},
                 {Key::repeated, launch.repeated},
                 {Key::replayed, launch.replayed}},
                launch.flow);
  writer_.end(lane->track, lane->free_at);
}

void Translator::close(std::int64_t time) {
  for (auto& [ring, thread] : threads_) {
    while (!thread.open.empty()) end(thread, std::max(time, thread.last_time), 0);
  }
}

}  // namespace tenon::profiler
