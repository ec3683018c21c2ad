// The Stream and Event handles.
#include "runtime/stream/callbacks.hpp"
#include "runtime/stream/host_wait.hpp"

namespace tenon {

// The timeline owns the plugin's events; this only names a point.
struct detail::EventState {
  std::shared_ptr<DeviceState> device;
  Point point;
};

using detail::Access;
using detail::DeviceState;
using detail::EventState;
using detail::Lock;
using detail::owner_of;
using detail::StreamOwner;

bool Event::done() const {
  const EventState& event = Access::state(*this, "Event");
  detail::Timeline& timeline = event.device->timeline;
  const Lock lock = event.device->lock();
  if (timeline.is_done(event.point)) return true;
  timeline.mark(event.point);  // its own event may have been given up for want of events
  timeline.poll();
  return timeline.is_done(event.point);
}

void Event::wait() const {
  const EventState& event = Access::state(*this, "Event");
  DeviceState& device = *event.device;
  Lock lock = device.lock();
  if (const auto* stream = device.timeline.stream_at(event.point)) {
    refuse_in_capture(device, *stream, "Event::wait");
  }
  device.timeline.wait_on_host(lock, event.point, detail::hooks::WaitCause::event);
  device.timeline.raise_bad_data(event.point);
}

Device Stream::device() const { return Access::make<Device>(owner_of(*this).device); }

const std::string& Stream::name() const { return owner_of(*this).name; }

Event Stream::record() const {
  const StreamOwner& owner = owner_of(*this);
  DeviceState& device = *owner.device;
  const Lock lock = device.lock(owner.state);
  refuse_in_capture(device, owner.state, "Stream::record");
  owner.state.bad_data.queue_check(device.timeline, owner.state);
  return Access::make<Event>(
      std::make_shared<EventState>(EventState{owner.device, device.timeline.record(owner.state)}));
}

void Stream::wait(const Event& handle) const {
  const StreamOwner& owner = owner_of(*this);
  const EventState& event = Access::state(handle, "Event");
  DeviceState& device = *owner.device;
  Lock lock = device.lock(owner.state);
  refuse_in_capture(device, owner.state, "Stream::wait");
  if (event.device != owner.device) {
    ++device.counters.host_steps;
    lock.unlock();
    lock = event.device->lock();
    event.device->timeline.wait_on_host(lock, event.point, detail::hooks::WaitCause::host_step);
    return;
  }
  const detail::StreamState* const awaited = device.timeline.stream_at(event.point);
  detail::hooks::explicit_wait(owner.state.trace, awaited ? &awaited->trace : nullptr,
                               detail::Timeline::follows(owner.state, event.point));
  if (!device.timeline.is_known(owner.state, event.point)) {
    device.timeline.wait_on_device(owner.state, event.point);
  }
}

void Stream::on_completion(std::function<void(std::exception_ptr)> callback) const {
  const StreamOwner& owner = owner_of(*this);
  if (!callback) detail::refuse("Stream::on_completion needs a function");
  const Lock lock = owner.device->lock(owner.state);
  refuse_in_capture(*owner.device, owner.state, "Stream::on_completion");
  add_callback(*owner.device, owner.state, std::move(callback));
}

}  // namespace tenon
