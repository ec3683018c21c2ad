// The Stream and Event handles.
#include "runtime/device/background.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/device/plugin_object.hpp"
#include "runtime/submit/capture.hpp"

namespace tenon {
namespace detail {

// The timeline owns the plugin's events; this only names a point, unless it is timed.
struct EventState {
  std::shared_ptr<DeviceState> device;
  Point point;
  StreamId stream;
  Taint taint;  // of the stream's commands up to there
  tenon_event* timed = nullptr;
  std::unique_ptr<PluginObject> timed_owner;
};

namespace {

const EventState& state_of(const Event& event) { return Access::state(event, "Event"); }

// Under the device's lock.
void fix_at_end(Lock& lock, const StreamOwner& owner, EventState& event) {
  DeviceState& device = *owner.device;
  event.point = device.timeline.end_of(owner.state);
  event.taint = device.tracking.met_by(owner.state);
  device.timeline.mark(lock, event.point);
}

std::shared_ptr<EventState> new_event(const Stream& stream) {
  refuse_in_capture(stream, "Stream::record");
  const StreamOwner& owner = owner_of(stream);
  return std::make_shared<EventState>(EventState{.device = owner.device, .stream = owner.id});
}

// A wait that is about another stream than the captured one does no harm.
void refuse_if_captured(StreamId stream, const StreamOwner* owner, std::string_view call) {
  const Capturing capture = capturing(owner);
  if (capture.recorder && owner_of(capture.stream).id == stream) {
    refuse_in_capture(capture.stream, call);
  }
}

}  // namespace
}  // namespace detail

using namespace detail;

bool Event::done() const {
  const EventState& event = state_of(*this);
  Timeline& timeline = event.device->timeline;
  const Lock lock = event.device->lock();
  timeline.poll();
  if (timeline.is_done(event.point)) return true;
  // Its own event may have been given up for want of events.
  StreamState& stream = timeline.stream(event.point.slot);
  if (stream.marks.empty() || stream.marks.back().tick < event.point.tick ||
      stream.marks.back().held_back) {
    timeline.record_soon(stream);
  }
  return false;
}

void Event::wait() const {
  const EventState& event = state_of(*this);
  DeviceState& device = *event.device;
  refuse_if_captured(event.stream, nullptr, "Event::wait");
  Lock lock = device.lock();
  device.timeline.wait_on_host(lock, event.point, hooks::WaitCause::event);
  raise(device.tracking.news_for(event.stream, event.taint), Finding::Audience::stream,
        event.stream);
}

std::chrono::nanoseconds Event::time_since(const Event& earlier) const {
  const EventState& start = state_of(earlier);
  const EventState& end = state_of(*this);
  if (start.timed == nullptr || end.timed == nullptr || start.device != end.device) {
    refuse("Event::time_since needs two events from Stream::record_timed, of one device");
  }
  DeviceState& device = *end.device;
  {
    Lock lock = device.lock();
    device.timeline.wait_on_host(lock, start.point, hooks::WaitCause::event);
    device.timeline.wait_on_host(lock, end.point, hooks::WaitCause::event);
  }
  std::int64_t nanoseconds = 0;
  device.driver.check(device.driver.api.elapsed_time(start.timed, end.timed, &nanoseconds),
                      "timing two events");
  return std::chrono::nanoseconds(nanoseconds);
}

Device Stream::device() const { return Access::make<Device>(owner_of(*this).device); }

const std::string& Stream::name() const { return owner_of(*this).name; }

void Stream::synchronize() const {
  const StreamOwner& owner = owner_of(*this);
  DeviceState& device = *owner.device;
  refuse_if_captured(owner.id, &owner, "Stream::synchronize");
  Lock lock = device.lock();
  device.timeline.wait_on_host(lock, device.timeline.end_of(owner.state), hooks::WaitCause::stream);
  device.callbacks.wait(lock, owner.state.callbacks);
  raise(device.tracking.news_for(owner.id, device.tracking.met_by(owner.state)),
        Finding::Audience::stream, owner.id);
}

Event Stream::record() const {
  const auto event = new_event(*this);
  Lock lock = event->device->lock();
  fix_at_end(lock, owner_of(*this), *event);
  return Access::make<Event>(event);
}

Event Stream::record_timed() const {
  const auto event = new_event(*this);
  const StreamOwner& owner = owner_of(*this);
  DeviceState& device = *owner.device;
  Driver& driver = device.driver;
  if (driver.api.elapsed_time == nullptr) {
    fail(ErrorCode::unsupported, driver.name, " cannot time events");
  }
  Lock lock = device.lock();
  {
    const Turn turn(device.timeline, lock, owner.state);
    device.timeline.borrow_event();
    const tenon_status status = lock.without([&] {
      return driver.api.record_event(owner.state.handle, TENON_EVENT_TIMED, &event->timed);
    });
    if (status != TENON_OK) device.timeline.return_event();
    driver.check(status, "recording a timed event");
    device.timeline.advance(owner.state);
  }
  lock.without([&] {
    event->timed_owner = std::make_unique<PluginObject>(device, [&device, timed = event->timed] {
      device.driver.api.release_event(timed);
      const Lock held(device.guard);
      device.timeline.return_event();
    });
  });
  fix_at_end(lock, owner, *event);
  return Access::make<Event>(event);
}

void Stream::wait(const Event& handle) const {
  const StreamOwner& owner = owner_of(*this);
  const EventState& event = state_of(handle);
  DeviceState& device = *owner.device;
  refuse_in_capture(*this, "Stream::wait");
  if (event.device != owner.device) {
    ++device.counters.host_steps;
    Findings findings;
    {
      Lock lock = event.device->lock();
      event.device->timeline.wait_on_host(lock, event.point, hooks::WaitCause::host_step);
      findings = event.device->tracking.news_for(event.stream, event.taint);
    }
    const Lock lock = device.lock();
    return owner.state.ledger.recent.add(device.tracking.adopt(owner.state, findings));
  }
  Lock lock = device.lock();
  Turn turn(device.timeline, lock, owner.state);
  const StreamState* const awaited = device.timeline.stream_at(event.point);
  hooks::explicit_wait(owner.state.trace, awaited ? &awaited->trace : nullptr,
                       Timeline::follows(owner.state, event.point));
  device.timeline.follow(turn, event.point);
  owner.state.ledger.recent.add(event.taint);
}

void Stream::on_completion(std::function<void(std::exception_ptr)> callback) const {
  if (!callback) refuse("Stream::on_completion needs a function");
  refuse_in_capture(*this, "Stream::on_completion");
  add_callback(*this, std::move(callback), /*hears_of_bad_data=*/true);
}

void detail::add_callback(const Stream& stream, std::function<void(std::exception_ptr)> callback,
                          bool hears_of_bad_data) {
  const StreamOwner& owner = owner_of(stream);
  DeviceState& device = *owner.device;
  // It may hold tensors, so it outlasts the lock.
  Callbacks::Function function;
  Lock lock = device.lock();
  device.timeline.mark(lock, device.timeline.end_of(owner.state));
  // Another thread may have queued more meanwhile, and the taint covers that too.
  const Point end{owner.state.slot, owner.state.last};
  Taint taint = hears_of_bad_data ? device.tracking.for_callback(owner.state) : Taint{};
  function = [&device, id = owner.id, taint = std::move(taint),
              callback = std::move(callback)](std::exception_ptr error) {
    if (!error && !taint.empty()) {
      const Lock held(device.guard);
      error = tell(device.tracking.findings_in(taint), Finding::Audience::callbacks, id);
    }
    callback(error);
  };
  device.callbacks.add(end, std::move(function));
  // Exit has already done its waiting.
  if (exiting) device.callbacks.wait(lock, owner.state.callbacks);
}

}  // namespace tenon
