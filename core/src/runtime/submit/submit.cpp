#include "runtime/submit/submit.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "runtime/device/device_state.hpp"
#include "runtime/submit/capture.hpp"

namespace tenon::detail {
namespace {

using hooks::CommandKind;
using Points = boost::container::small_vector<Point, 8>;

void make_room_for_checks(Timeline& timeline, Turn& turn, std::size_t count, bool first_records) {
  StreamState& stream = turn.stream;
  CheckRecords& records = stream.records;
  if (records.has_room(count) && (!first_records || records.unused())) return;
  timeline.record(turn);
  if (records.has_room(count)) return;
  timeline.poll(stream);
  const Tick done = stream.done;
  timeline.advance(stream);  // a first page queues a copy
  turn.lock.without([&] { records.turn_page(timeline.driver(), stream.handle, done); });
}

// Whether no other stream has a stamp on any operand.
bool is_alone(const StreamState& stream, const Command& command) {
  bool alone = true;
  for (const Use& use : command.uses) {
    if (use.memory->stamps == nullptr) [[unlikely]] {
      refuse_unbound(command.name);
    }
    alone &= use.memory->stamps->is_only(stream.slot);
  }
  return alone;
}

// Lists the commands of other streams that this one must wait for. Gives a stream on which one of
// them is a user's kernel that has not returned, if there is one.
StreamState* find_conflicts(const Timeline& timeline, const StreamState& stream,
                            const Command& command, Points& conflicts) {
  for (const Use& use : command.uses) {
    use.memory->stamps->drop_if(
        [&](const Stamp& stamp) { return timeline.is_done({stamp.slot, stamp.used}); });
    use.memory->stamps->for_each([&](const Stamp& stamp) {
      const bool left_to_program = stream.manual && !timeline.stream(stamp.slot).hidden;
      const Tick tick = left_to_program ? stamp.inherited : use.writes ? stamp.used : stamp.written;
      if (!timeline.is_known(stream, {stamp.slot, tick})) conflicts.push_back({stamp.slot, tick});
    });
  }
  for (const Point point : conflicts) {
    StreamState& other = timeline.stream(point.slot);
    if (other.lent_at != 0 && point.tick >= other.lent_at) return &other;
  }
  return nullptr;
}

// Stamps do not tell all that the program's own kernels, queues and memory do.
bool is_opaque(const StreamState& stream, const Command& command) {
  return command.kind == CommandKind::user_kernel || stream.adopted ||
         std::ranges::any_of(command.uses, [](const Use& use) { return use.memory->adopted; });
}

// See TENON_COMMAND_INDEPENDENT. A check's record is cleared by a copy that leaves no stamp.
bool is_independent(const StreamState& stream, const Command& command) {
  bool independent = stream.barrier != 0 && command.kind != CommandKind::graph &&
                     command.calls == 1 && command.checks.empty();
  for (const Use& use : command.uses) {
    use.memory->stamps->for_each([&](const Stamp& stamp) {
      const Tick conflict = use.writes ? stamp.used : stamp.written;
      independent &= stamp.slot != stream.slot || conflict < stream.barrier;
    });
  }
  return independent && !is_opaque(stream, command);
}

// From here on, other threads' commands that conflict with this one wait for it.
void stamp(DeviceState& device, Turn& turn, const Command& command) {
  StreamState& stream = turn.stream;
  const Tick tick = turn.unissued = device.timeline.advance(stream);
  for (const Use& use : command.uses) {
    Stamp& own = use.memory->stamps->of(stream.slot);
    own.used = tick;
    if (use.writes) use.memory->stamps->version = own.written = tick;
  }
  if (command.object != nullptr) command.object->of(stream.slot).used = tick;
  device.tracking.pass_on(stream, command);
}

// Without the device's lock.
void issue(DeviceState& device, const Turn& turn, const Command& command, std::uint64_t records,
           bool independent, const hooks::Work& work) {
  const StreamState& stream = turn.stream;
  Driver& driver = device.driver;
  if (driver.checker) [[unlikely]] {
    driver.checker->command(stream.handle, command.name, command.footprints(), independent);
  }
  const std::uint64_t flags = independent ? TENON_COMMAND_INDEPENDENT : 0;
  for (std::int64_t call = 0; call < command.calls; ++call) {
    const hooks::Command traced(stream.trace, command.kind, command.trace_name,
                                command.trace_detail, work);
    const std::uint64_t correlation = device.subscribers.correlation(traced.correlation());
    const DeviceTimer::Timed timed(device.timer, stream.trace.id, stream.handle, correlation);
    driver.check(command.issue({driver, stream.handle, correlation, flags, call,
                                stream.records.buffer(), records}),
                 command.name);
    if (correlation != 0) [[unlikely]] {
      device.subscribers.issued(stream, turn.unissued, command.name, correlation);
    }
  }
}

// For as long as a user's kernel has the stream, no event can be recorded there. So one is held
// ready, for those who wait for the commands before it.
class Lending {
 public:
  Lending(Timeline& timeline, Turn& turn) : turn_(turn), before_(timeline.record(turn)) {}
  Lending(const Lending&) = delete;
  Lending& operator=(const Lending&) = delete;
  ~Lending() {
    if (!turn_.lock.held()) turn_.lock.lock();
    turn_.stream.lent_at = 0;
  }

 private:
  Turn& turn_;
  HeldMark before_;
};

// Returns false, having queued nothing, if it had to wait for a user's kernel first.
bool try_to_queue(DeviceState& device, StreamState& stream, const Command& command) {
  Timeline& timeline = device.timeline;
  Lock lock = device.lock();
  Turn turn(timeline, lock, stream);
  const std::size_t checks = command.checks.size();
  if (checks != 0) make_room_for_checks(timeline, turn, checks, !command.steps.empty());
  std::optional<Lending> lending;
  if (command.kind == CommandKind::user_kernel) [[unlikely]] {
    timeline.end_of(stream);
    lending.emplace(timeline, turn);
  }

  Points conflicts;
  if (!is_alone(stream, command)) [[unlikely]] {
    if (StreamState* const lender = find_conflicts(timeline, stream, command, conflicts)) {
      // That kernel may want this stream.
      lending.reset();
      turn.release();
      const Turn awaited(timeline, lock, *lender);
      return false;
    }
  }
  const hooks::Work work = hooks::recording() ? command.describe(stream.last) : hooks::Work{};
  const bool batches = device.driver.batches;
  const bool independent = batches && is_independent(stream, command);
  stamp(device, turn, command);
  if (lending) stream.lent_at = turn.unissued;
  try {
    if (!conflicts.empty()) [[unlikely]] {
      device.counters.inserted_waits += timeline.follow(turn, {conflicts.data(), conflicts.size()});
    }
    CheckRecords::Place records{};
    if (checks != 0) {
      records = stream.records.take(checks, turn.unissued);
      stream.ledger.expect(checks, records.results);
    }
    device.commands += static_cast<std::uint64_t>(command.calls);
    if (batches) {
      if (!independent) stream.barrier = is_opaque(stream, command) ? 0 : turn.unissued;
      device.flush_timer.watch(stream);
    }
    lock.unlock();
    issue(device, turn, command, records.offset, independent, work);
  } catch (...) {
    if (!lock.held()) lock.lock();
    stream.barrier = 0;  // the plugin has not seen this one
    device.tracking.take_back(stream, command);
    throw;
  }
  if (command.marked) {
    lock.lock();
    turn.unissued = 0;
    timeline.record_lazily(turn);
  }
  return true;
}

}  // namespace

void submit(const StreamOwner& stream, const Command& command) {
  if (any_capture()) [[unlikely]] {
    if (const auto recorder = recorder_for(stream, command.name)) return command.record(*recorder);
  }
  DeviceState& device = *stream.device;
  with_room(device, [&] {
    while (!try_to_queue(device, stream.state, command)) {
    }
  });
}

tenon_buffer* bad_data_buffer(const StreamOwner& stream) {
  DeviceState& device = *stream.device;
  return with_room(device, [&] {
    Lock lock = device.lock();
    Turn turn(device.timeline, lock, stream.state);
    make_room_for_checks(device.timeline, turn, 1, false);
    return stream.state.records.buffer();
  });
}

void refuse_unbound(std::string_view call) {
  fail(ErrorCode::invalid_state, call,
       " is given a tensor that has no memory: it was made in a capture that is still going on, "
       "that failed, or that never used it; or it was kept by a function that GraphCache::prepare "
       "only recorded");
}

}  // namespace tenon::detail
