#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <utility>

#include "file/trace.hpp"
#include "tenon/error.hpp"
#include "tenon/hal/descriptor.hpp"
#include "text.hpp"
#include "trace.pb.h"

namespace tenon::profiler {
namespace {

// Times and sizes are held below this, so that adding two cannot overflow.
constexpr std::int64_t largest_number = std::int64_t{1} << 60;

[[noreturn]] void refuse(const std::string& name, const std::string& cause) {
  throw Error(ErrorCode::bad_data, name + " " + cause);
}

void check_size(const std::string& name, std::uint64_t bytes) {
  if (bytes <= largest_trace) return;
  refuse(name, "is larger than the limit of " + bytes_text(largest_trace));
}

class PacketSource {
 public:
  explicit PacketSource(std::istream& input) : input_(input), buffer_(2 * largest_packet) {}

  // Where the last good packet ends.
  std::uint64_t position() const { return position_; }
  // What is wrong with the packet there; empty if the file only ends, or is cut off.
  const std::string& fault() const { return fault_; }

  // False at the end, and at anything that is not a good packet.
  bool next(wire::TracePacket& packet) {
    using google::protobuf::io::CodedInputStream;
    constexpr std::size_t framing = 16;  // this packet's tag and size, and the next one's tag
    if (end_ - begin_ < largest_packet + framing && input_) refill();
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(buffer_.data());
    CodedInputStream frame(bytes + begin_, static_cast<int>(end_ - begin_));
    std::uint64_t size = 0;
    if (frame.ReadTag() != packet_tag || !frame.ReadVarint64(&size)) return false;
    if (size > largest_packet) {
      fault_ = "is larger than the limit of " + bytes_text(largest_packet);
      return false;
    }
    const std::size_t start = begin_ + frame.CurrentPosition();
    const std::size_t stop = start + size;
    if (stop > end_) return false;
    CodedInputStream body(bytes + start, static_cast<int>(size));
    body.SetRecursionLimit(deepest_packet);
    if (!packet.ParseFromCodedStream(&body) || !body.ConsumedEntireMessage()) {
      // A machine that crashes may leave zeros in place of a file's end. No packet follows those.
      if (stop < end_ && bytes[stop] == packet_tag) {
        fault_ = "is damaged, or nests deeper than the limit of " + count_text(deepest_packet);
      }
      return false;
    }
    position_ += stop - std::exchange(begin_, stop);
    return true;
  }

 private:
  void refill() {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    input_.read(buffer_.data() + end_, static_cast<std::streamsize>(buffer_.size() - end_));
    end_ += input_.gcount();
  }

  std::istream& input_;
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t position_ = 0;
  std::string fault_;
};

// By the file's own numbers. A hash table would let a file choose numbers that all collide.
template <typename Value>
using ById = std::map<std::uint64_t, Value>;

template <typename Value>
Value lookup(const ById<Value>& map, std::uint64_t id, Value absent = {}) {
  const auto found = map.find(id);
  return found == map.end() ? absent : found->second;
}

// The position of `name` in `names`; past the end is the enum's `unknown`.
template <typename Enum>
Enum parse_word(const auto& names, std::string_view name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

class TraceBuilder {
 public:
  explicit TraceBuilder(std::string name) : name_(std::move(name)) {}

  // 0 until the packet that marks the trace as Tenon's.
  std::int64_t version() const { return version_; }

  void take(const wire::TracePacket& packet) {
    if (packet.has_interned_data()) intern(packet.interned_data());
    if (packet.has_track_descriptor()) describe(packet.track_descriptor());
    if (packet.has_track_event() && packet.timestamp() < largest_number) {
      take(packet.track_event(), static_cast<std::int64_t>(packet.timestamp()));
    }
  }

  Trace finish() && {
    for (const auto& stack : open_) {
      for (const Open& open : stack) {
        if (open.slice) open.slice->end = trace_.duration;
      }
    }
    if (!std::ranges::is_sorted(trace_.memory, {}, &MemoryChange::time)) {
      std::ranges::stable_sort(trace_.memory, {}, &MemoryChange::time);
    }
    return std::move(trace_);
  }

 private:
  // A slice that has begun, and what those inside it inherit.
  struct Open {
    Slice* slice = nullptr;  // null for a kind that is skipped
    TextId span = 0;
    bool internal = false;
  };

  struct Fields {
    std::array<std::int64_t, key_names.size() + 1> values{};  // numbers, or TextIds
    std::int64_t operator[](Key key) const { return values[static_cast<std::size_t>(key)]; }
  };

  TextId text(const std::string& bytes) {
    const auto [entry, added] = text_ids_.try_emplace(bytes, trace_.texts.size());
    if (added) trace_.texts.push_back(valid_utf8(bytes));
    return entry->second;
  }

  void intern(const wire::InternedData& data) {
    for (const auto& entry : data.event_names()) names_[entry.iid()] = text(entry.name());
    for (const auto& entry : data.debug_annotation_string_values())
      values_[entry.iid()] = text(entry.name());
    for (const auto& entry : data.event_categories()) {
      kinds_[entry.iid()] = parse_word<Kind>(kind_names, entry.name());
    }
    for (const auto& entry : data.debug_annotation_names()) {
      keys_[entry.iid()] = parse_word<Key>(key_names, entry.name());
    }
  }

  void describe(const wire::TrackDescriptor& descriptor) {
    const auto id = static_cast<TrackId>(trace_.tracks.size());
    if (!tracks_.try_emplace(descriptor.uuid(), id).second) return;
    const TrackId parent_id = descriptor.uuid() == descriptor.parent_uuid()
                                  ? 0
                                  : lookup(tracks_, descriptor.parent_uuid());
    const Track& parent = trace_.tracks[parent_id];
    Track track{.name = valid_utf8(descriptor.name()), .process = parent.process};
    if (descriptor.has_process()) {
      track.role = Track::Role::process;
      track.name = valid_utf8(descriptor.process().process_name());
      track.number = descriptor.process().pid();
      track.process = processes_[track.number] = id;
      for (const std::string& word : descriptor.process().cmdline()) {
        track.detail += (track.detail.empty() ? "" : " ") + word;
      }
      track.detail = valid_utf8(track.detail);
    } else if (descriptor.has_thread()) {
      track.role = Track::Role::thread;
      track.name = valid_utf8(descriptor.thread().thread_name());
      track.number = descriptor.thread().tid();
      track.process = lookup(processes_, descriptor.thread().pid());
    } else if (descriptor.has_counter()) {
      // Those in bytes repeat the memory events, for Perfetto's sake.
      if (descriptor.counter().unit() != unit_bytes) track.role = Track::Role::counter;
    } else if (parent.role == Track::Role::process) {
      // A device that is closed and opened again stays one device.
      auto& devices = devices_[parent_id];
      track.device = devices.try_emplace(track.name, id).first->second;
      if (devices.size() > most_devices_of_process) {
        refuse(name_, "has a process with more than the limit of " +
                          counted(most_devices_of_process, "device"));
      }
      tracks_[descriptor.uuid()] = track.device;
      if (track.device != id) return;
      track.role = Track::Role::device;
    } else if (parent.role == Track::Role::device) {
      track.role = Track::Role::lane;
      track.device = parent_id;
    }
    trace_.tracks.push_back(std::move(track));
    open_.emplace_back();
  }

  Fields fields_of(const wire::TrackEvent& event) {
    Fields fields;
    for (const auto& annotation : event.debug_annotations()) {
      const Key key = lookup(keys_, annotation.name_iid(), Key::unknown);
      const bool is_text = key == Key::cause || key == Key::operand || key == Key::timing;
      fields.values[static_cast<std::size_t>(key)] =
          key == Key::site || key == Key::shapes ? lookup(values_, annotation.string_value_iid())
          : is_text                              ? text(annotation.string_value())
          : key == Key::id
              ? annotation.int_value()
              : std::clamp<std::int64_t>(annotation.int_value(), -largest_number, largest_number);
    }
    return fields;
  }

  void take(const wire::TrackEvent& event, std::int64_t timestamp) {
    const Kind kind = event.category_iids().empty()
                          ? Kind::unknown
                          : lookup(kinds_, event.category_iids(0), Kind::unknown);
    const Fields fields = fields_of(event);
    if (version_ == 0) {
      if (kind == Kind::recording) version_ = fields[Key::version];
      origin_ = timestamp;
      return;
    }
    if (kind == Kind::recording && fields[Key::version] != 0) {
      if (trace_.event_count() == 0) origin_ = timestamp;
      return;
    }
    const TrackId track = lookup(tracks_, event.track_uuid());
    const std::int64_t time = std::max<std::int64_t>(timestamp - origin_, 0);
    trace_.duration = std::max(trace_.duration, time);
    if (track == 0) return;
    const TextId name = lookup(names_, event.name_iid());

    switch (event.type()) {
      case slice_begin:
        begin(track, add_slice(track, time, kind, name, fields));
        break;
      case slice_end:
        end(track, time, fields);
        break;
      case instant_event:
        instant(track, time, kind, name, fields);
        break;
      case counter_event:
        if (trace_.tracks[track].role == Track::Role::counter) {
          trace_.counters.push_back({time, event.double_counter_value(), track});
        }
        break;
      default:
        break;
    }
  }

  Open around(TrackId track) const { return open_[track].empty() ? Open{} : open_[track].back(); }

  std::uint32_t call_of(const Fields& fields) {
    if (fields[Key::shapes] == 0) return 0;
    const Call call{static_cast<TextId>(fields[Key::shapes]),
                    std::max<std::int64_t>(fields[Key::operations], 0),
                    std::max<std::int64_t>(fields[Key::used], 0), fields[Key::padded]};
    const auto [entry, added] = call_ids_.try_emplace(call, trace_.calls.size());
    if (added) trace_.calls.push_back(call);
    return entry->second;
  }

  // Null if such a slice does not belong on such a track.
  Slice* add_slice(TrackId track, std::int64_t time, Kind kind, TextId name, const Fields& fields) {
    const Track::Role role = trace_.tracks[track].role;
    if (is_work(kind) ? role != Track::Role::lane
                      : kind >= Kind::memory || role != Track::Role::thread) {
      return nullptr;
    }
    const Open outer = around(track);
    Slice& slice = trace_.slices.emplace_back(Slice{
        .start = time,
        .end = time,
        .value =
            fields[Key::bytes] + fields[Key::nodes] + fields[Key::busy_streams] + fields[Key::rank],
        .name = name,
        .cause = static_cast<TextId>(fields[Key::cause]),
        .span = outer.span,
        .site = fields[Key::site] != 0 ? static_cast<TextId>(fields[Key::site]) : outer.span,
        .call = call_of(fields),
        .track = track,
        .place = is_work(kind) ? track : lookup(tracks_, fields[Key::track]),
        .kind = kind,
        .depth = static_cast<std::uint8_t>(std::min<std::size_t>(open_[track].size(), UINT8_MAX)),
        .drains = fields[Key::drains] != 0,
        .after_warmup = fields[Key::after_warmup] != 0,
        .redundant = fields[Key::redundant] != 0,
        .replayed = fields[Key::replayed] != 0,
        .copy = fields[Key::copy] != 0,
        .internal = outer.internal,
        .layout = fields[Key::layout] != 0,
        .chained = fields[Key::chained] != 0,
        .repeated = fields[Key::repeated] != 0});
    if (kind == Kind::compile) {
      slice.value = std::ssize(trace_.variations);
      trace_.variations.push_back(
          {static_cast<TextId>(fields[Key::operand]), fields[Key::dimension], fields[Key::extent]});
    }
    return &slice;
  }

  void begin(TrackId track, Slice* slice) {
    if (open_[track].size() == deepest_slice) {
      refuse(name_, "nests slices deeper than the limit of " + count_text(deepest_slice));
    }
    Open open = around(track);
    open.slice = slice;
    const Kind kind = slice ? slice->kind : Kind::unknown;
    if (kind == Kind::span) open.span = slice->name;
    open.internal |= kind == Kind::fallback || kind == Kind::host_step || kind == Kind::save ||
                     kind == Kind::load;
    open_[track].push_back(open);
  }

  void end(TrackId track, std::int64_t time, const Fields& fields) {
    if (open_[track].empty()) return;
    if (Slice* slice = open_[track].back().slice) {
      slice->end = std::max(time, slice->start);
      if (slice->kind == Kind::save || slice->kind == Kind::load) slice->value = fields[Key::bytes];
    }
    open_[track].pop_back();
  }

  void instant(TrackId track, std::int64_t time, Kind kind, TextId name, const Fields& fields) {
    if (kind == Kind::recording) {
      trace_.complete = true;
      trace_.dropped = std::max<std::int64_t>(fields[Key::dropped], 0);
      trace_.overhead = fields[Key::overhead];
      trace_.background_cost = fields[Key::background_cost];
      trace_.capped = fields[Key::capped] != 0;
      if (fields[Key::running] == 0)
        trace_.exit_status = static_cast<int>(fields[Key::exit_status]);
    } else if (kind == Kind::device) {
      trace_.tracks[track].detail = trace_.texts[name];
      trace_.tracks[track].timing = trace_.texts[fields[Key::timing]];
    } else if (kind == Kind::memory) {
      trace_.memory.push_back({time, fields[Key::id], fields[Key::bytes], fields[Key::live],
                               fields[Key::reserved], lookup(tracks_, fields[Key::track]),
                               around(track).span});
    } else {
      add_slice(track, time, kind, name, fields);
    }
  }

  std::string name_;
  Trace trace_;
  std::int64_t version_ = 0;
  std::int64_t origin_ = 0;
  std::map<std::string, TextId> text_ids_{{"", 0}};
  std::map<Call, std::uint32_t> call_ids_;
  ById<TextId> names_;
  ById<TextId> values_;
  ById<Kind> kinds_;
  ById<Key> keys_;
  ById<TrackId> tracks_;
  ById<TrackId> processes_;
  std::map<TrackId, std::map<std::string, TrackId>> devices_;  // by process and name
  std::vector<std::vector<Open>> open_{1};                     // by track
};

}  // namespace

Trace read_trace(std::istream& input, const std::string& name,
                 const std::function<void(std::uint64_t)>& progress) {
  constexpr std::uint64_t packets_before_marker = 16;
  constexpr std::uint64_t packets_between_reports = 1 << 17;
  const int first_byte = input.peek();
  PacketSource source(input);
  TraceBuilder builder(name);
  wire::TracePacket packet;
  std::uint64_t count = 0;
  while ((builder.version() != 0 || count < packets_before_marker) && source.next(packet)) {
    check_size(name, source.position());
    builder.take(packet);
    if (++count % packets_between_reports == 0 && progress) progress(source.position());
  }
  if (input.bad()) throw Error(ErrorCode::io, "cannot read " + name + ": " + std::strerror(errno));
  if (builder.version() == 0) {
    const char* why = first_byte == EOF                ? "it is empty"
                      : first_byte == 0x1f             ? "it looks compressed; unpack it first"
                      : count == packets_before_marker ? "it is a Perfetto trace from another tool"
                                                       : "it does not start like one";
    throw Error(ErrorCode::bad_data, name + " is not a trace from `tenon-prof record`: " + why);
  }
  if (builder.version() != trace_version) {
    throw Error(ErrorCode::unsupported,
                name + " is a version " + std::to_string(builder.version()) +
                    " trace, and this tenon-prof reads version " + std::to_string(trace_version) +
                    ": use the release that recorded it");
  }
  if (!source.fault().empty()) {
    refuse(name,
           "has a packet at byte " + std::to_string(source.position()) + " that " + source.fault());
  }
  return std::move(builder).finish();
}

Trace read_trace(const std::string& path, const std::function<void(std::uint64_t)>& progress) {
  std::error_code unknown;
  if (const auto size = std::filesystem::file_size(path, unknown); !unknown) check_size(path, size);
  hal::reserve_standard_descriptors();
  std::ifstream input(path, std::ios::binary);
  if (!input) throw Error(ErrorCode::io, "cannot open " + path + ": " + std::strerror(errno));
  return read_trace(input, path, progress);
}

}  // namespace tenon::profiler
