#include "file/writer.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <chrono>
#include <unordered_map>
#include <utility>

#include "file/private_file.hpp"
#include "text.hpp"
#include "trace.pb.h"

namespace tenon::profiler {
namespace {

constexpr std::size_t buffer_bytes = 1 << 20;
constexpr std::uint32_t starts_interning = 1;
constexpr std::uint32_t uses_interning = 2;
constexpr std::uint32_t real_time_clock = 1;
constexpr std::uint32_t boot_time_clock = 6;

void set(wire::InternedData::Entry* entry, std::uint64_t iid, std::string_view name) {
  entry->set_iid(iid);
  entry->set_name(std::string(name));
}

}  // namespace

struct TraceWriter::State {
  explicit State(const std::string& path) : file(path) {}

  PrivateFile file;
  std::int64_t start_time = 0;
  std::vector<std::uint8_t> buffer = std::vector<std::uint8_t>(buffer_bytes);
  std::size_t buffered = 0;
  std::uint64_t flushed = 0;
  Track last_track = 0;
  Track own_track = 0;
  std::unordered_map<std::string, Name> names;
  std::unordered_map<std::string, Value> values{{"", Value{}}};
  wire::TracePacket event_packet;  // reused, so that an event allocates nothing

  void flush() {
    file.write({reinterpret_cast<const char*>(buffer.data()), buffered});
    flushed += std::exchange(buffered, 0);
  }

  // Texts are limited in length, so a packet is far smaller than the buffer.
  void put(wire::TracePacket& packet, std::uint32_t flags = uses_interning) {
    packet.set_trusted_packet_sequence_id(1);
    packet.set_sequence_flags(flags);
    const std::size_t size = packet.ByteSizeLong();
    if (buffered + size + 8 > buffer.size()) flush();
    std::uint8_t* next = buffer.data() + buffered;
    *next++ = packet_tag;
    next = google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(size, next);
    buffered = packet.SerializeWithCachedSizesToArray(next) - buffer.data();
  }

  template <typename Describe>
  Track add_track(Track parent, std::string_view name, Describe describe) {
    wire::TracePacket packet;
    wire::TrackDescriptor& track = *packet.mutable_track_descriptor();
    track.set_uuid(++last_track);
    if (parent != 0) track.set_parent_uuid(parent);
    if (!name.empty()) track.set_name(valid_utf8(name));
    describe(track);
    put(packet);
    return last_track;
  }
  Track add_track(Track parent, std::string_view name) {
    return add_track(parent, name, [](const wire::TrackDescriptor&) {});
  }

  wire::TrackEvent& start_event(Track track, std::int64_t time, EventType type, Fields fields) {
    event_packet.set_timestamp(time);
    wire::TrackEvent& event = *event_packet.mutable_track_event();
    event.Clear();
    event.set_type(type);
    event.set_track_uuid(track);
    for (const Field& field : fields) {
      if (field.number == 0 && field.text.empty() && field.interned == Value{}) continue;
      wire::TrackEvent::Annotation& annotation = *event.add_debug_annotations();
      annotation.set_name_iid(static_cast<std::uint64_t>(field.key) + 1);
      if (field.interned != Value{}) {
        annotation.set_string_value_iid(static_cast<std::uint64_t>(field.interned));
      } else if (field.text.empty()) {
        annotation.set_int_value(field.number);
      } else {
        annotation.set_string_value(valid_utf8(field.text));
      }
    }
    return event;
  }

  void put_named(wire::TrackEvent& event, Kind kind, Name name) {
    event.add_category_iids(static_cast<std::uint64_t>(kind) + 1);
    event.set_name_iid(static_cast<std::uint64_t>(name));
    put(event_packet);
  }
};

TraceWriter::TraceWriter(const std::string& path, std::int64_t start_time)
    : state_(std::make_unique<State>(path)) {
  state_->start_time = start_time;

  wire::TracePacket clocks;
  wire::ClockSnapshot& snapshot = *clocks.mutable_clock_snapshot();
  snapshot.set_primary_trace_clock(boot_time_clock);
  const std::chrono::nanoseconds real_time = std::chrono::system_clock::now().time_since_epoch();
  for (const auto& [id, time] :
       {std::pair<std::uint32_t, std::int64_t>{boot_time_clock, start_time},
        {real_time_clock, real_time.count()}}) {
    wire::ClockSnapshot::Clock& clock = *snapshot.add_clocks();
    clock.set_clock_id(id);
    clock.set_timestamp(time);
  }
  state_->put(clocks, starts_interning);

  wire::TracePacket words;
  wire::InternedData& data = *words.mutable_interned_data();
  for (std::size_t i = 0; i < kind_names.size(); ++i)
    set(data.add_event_categories(), i + 1, kind_names[i]);
  for (std::size_t i = 0; i < key_names.size(); ++i)
    set(data.add_debug_annotation_names(), i + 1, key_names[i]);
  state_->put(words);

  state_->own_track = state_->add_track(0, "Tenon recording");
  instant(state_->own_track, start_time, Kind::recording, intern("start"),
          {{Key::version, trace_version}});
}

void TraceWriter::restart(std::int64_t time) {
  state_->start_time = time;
  instant(state_->own_track, time, Kind::recording, intern("start"),
          {{Key::version, trace_version}});
}

TraceWriter::~TraceWriter() = default;

TraceWriter::Track TraceWriter::add_process(int pid, const std::vector<std::string>& arguments) {
  return state_->add_track(0, {}, [&](wire::TrackDescriptor& track) {
    wire::TrackDescriptor::Process& process = *track.mutable_process();
    process.set_pid(pid);
    for (const std::string& argument : arguments) process.add_cmdline(valid_utf8(argument));
    if (arguments.empty()) return;
    process.set_process_name(valid_utf8(arguments[0].substr(arguments[0].rfind('/') + 1)));
  });
}

TraceWriter::Track TraceWriter::add_thread(int pid, int tid, std::string_view name) {
  return state_->add_track(0, {}, [&](wire::TrackDescriptor& track) {
    track.mutable_thread()->set_pid(pid);
    track.mutable_thread()->set_tid(tid);
    track.mutable_thread()->set_thread_name(valid_utf8(name));
  });
}

TraceWriter::Track TraceWriter::add_device(Track process, std::string_view name,
                                           std::string_view description, std::string_view timing) {
  const Track device = state_->add_track(process, name);
  instant(device, state_->start_time, Kind::device, intern(description), {{Key::timing, timing}});
  return device;
}

TraceWriter::Track TraceWriter::add_lane(Track device, std::string_view name) {
  return state_->add_track(device, name);
}

TraceWriter::Track TraceWriter::add_counter(Track parent, std::string_view name, bool of_bytes) {
  return state_->add_track(parent, name, [&](wire::TrackDescriptor& track) {
    wire::TrackDescriptor::Counter& counter = *track.mutable_counter();
    if (of_bytes) counter.set_unit(unit_bytes);
  });
}

TraceWriter::Name TraceWriter::intern(std::string_view text) {
  const auto iid = static_cast<std::uint32_t>(state_->names.size() + 1);
  const auto [entry, added] = state_->names.try_emplace(std::string(text), Name{iid});
  if (added) {
    wire::TracePacket packet;
    set(packet.mutable_interned_data()->add_event_names(), iid, valid_utf8(text));
    state_->put(packet);
  }
  return entry->second;
}

TraceWriter::Value TraceWriter::intern_value(std::string_view text) {
  const auto iid = static_cast<std::uint32_t>(state_->values.size());
  const auto [entry, added] = state_->values.try_emplace(std::string(text), Value{iid});
  if (added) {
    wire::TracePacket packet;
    set(packet.mutable_interned_data()->add_debug_annotation_string_values(), iid,
        valid_utf8(text));
    state_->put(packet);
  }
  return entry->second;
}

void TraceWriter::begin(Track track, std::int64_t time, Kind kind, Name name, Fields fields,
                        std::uint64_t flow) {
  wire::TrackEvent& event = state_->start_event(track, time, slice_begin, fields);
  if (flow != 0 && is_work(kind)) event.add_terminating_flow_ids(flow);
  if (flow != 0 && !is_work(kind)) event.add_flow_ids(flow);
  state_->put_named(event, kind, name);
}

void TraceWriter::end(Track track, std::int64_t time, Fields fields) {
  state_->start_event(track, time, slice_end, fields);
  state_->put(state_->event_packet);
}

void TraceWriter::instant(Track track, std::int64_t time, Kind kind, Name name, Fields fields) {
  state_->put_named(state_->start_event(track, time, instant_event, fields), kind, name);
}

void TraceWriter::counter(Track track, std::int64_t time, double value) {
  state_->start_event(track, time, counter_event, {}).set_double_counter_value(value);
  state_->put(state_->event_packet);
}

std::uint64_t TraceWriter::size() const { return state_->flushed + state_->buffered; }

void TraceWriter::flush() { state_->flush(); }

void TraceWriter::finish(std::int64_t time, const Totals& totals) {
  instant(state_->own_track, time, Kind::recording, intern("end"),
          {{Key::kept, static_cast<std::int64_t>(totals.kept)},
           {Key::dropped, static_cast<std::int64_t>(totals.dropped)},
           {Key::overhead, totals.overhead},
           {Key::background_cost, totals.background_cost},
           {Key::capped, totals.capped},
           {Key::exit_status, totals.exit_status.value_or(0)},
           {Key::running, !totals.exit_status}});
  flush();
  state_->file.close();
}

}  // namespace tenon::profiler
