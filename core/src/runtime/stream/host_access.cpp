#include "runtime/stream/host_access.hpp"

#include "runtime/device/device_state.hpp"
#include "runtime/submit/submit.hpp"

namespace tenon::detail {
namespace {

void wait_for_access(Lock& lock, Allocation& memory, bool writing, hooks::WaitCause cause) {
  if (memory.stamps == nullptr) refuse_unbound("the host");
  memory.device->timeline.wait_on_host(lock, *memory.stamps, writing, cause);
  if (writing) memory.stamps->version = memory.device->timeline.unused_tick();
}

}  // namespace

Findings wait_for_access(Allocation& memory, bool writing, hooks::WaitCause cause) {
  Lock lock = memory.device->lock();
  if (memory.bytes == 0) return {};
  wait_for_access(lock, memory, writing, cause);
  return memory.device->tracking.findings_in(memory.taint());
}

void take_access(Allocation& memory, bool writing) {
  DeviceState& device = *memory.device;
  Lock lock = device.lock();
  if (memory.bytes == 0) return;
  wait_for_access(lock, memory, writing,
                  writing ? hooks::WaitCause::staging : hooks::WaitCause::host_read);
  if (writing) return device.tracking.forgive(memory.taint());
  // It is the stream of the newest download that hears.
  Point newest;
  memory.stamps->for_each([&](const Stamp& stamp) {
    if (stamp.written > newest.tick) newest = {stamp.slot, stamp.written};
  });
  const StreamState* const stream = newest.tick == 0 ? nullptr : device.timeline.stream_at(newest);
  raise(device.tracking.findings_in(memory.taint()), Finding::Audience::stream,
        stream == nullptr ? 0 : stream->trace.id);
}

void note_bad_data(const Stream& stream, Allocation& memory, const Findings& findings) {
  if (findings.empty()) return;
  const StreamOwner& owner = owner_of(stream);
  const Lock lock = owner.device->lock();
  memory.taint().add(owner.device->tracking.adopt(owner.state, findings));
}

void forget_bad_data(Allocation& memory) {
  const Lock lock = memory.device->lock();
  if (memory.spans_taint()) memory.taint().clear();
}

void raise_bad_data(const Stream& stream, Findings findings, bool waited) {
  const StreamOwner& owner = owner_of(stream);
  if (waited) {
    Tracking& tracking = owner.device->tracking;
    const Lock lock = owner.device->lock();
    const Findings news = tracking.news_for(owner.id, tracking.met_by(owner.state));
    findings.insert(findings.end(), news.begin(), news.end());
  } else {
    std::erase_if(findings, [&](const auto& finding) {
      return finding->was_told(Finding::Audience::stream, owner.id);
    });
  }
  raise(findings, Finding::Audience::stream, owner.id);
}

void wait_for_adopted_work(const Stream& stream) {
  const StreamOwner& owner = owner_of(stream);
  Timeline& timeline = owner.device->timeline;
  Lock lock = owner.device->lock();
  if (owner.state.adopted) {
    return timeline.wait_on_host(lock, timeline.end_of(owner.state), hooks::WaitCause::host_step);
  }
  for (Slot slot = 0; slot < owner.state.follows.size(); ++slot) {
    if (!timeline.stream(slot).adopted) continue;
    timeline.wait_on_host(lock, {slot, owner.state.follows[slot]}, hooks::WaitCause::host_step);
  }
}

Tick last_write(const Stream& stream, const Allocation& memory) {
  const StreamOwner& owner = owner_of(stream);
  const Lock lock = owner.device->lock();
  Tick tick = 0;
  if (memory.stamps == nullptr) return tick;
  memory.stamps->for_each([&](const Stamp& stamp) {
    if (stamp.slot == owner.state.slot) tick = stamp.written;
  });
  return tick;
}

}  // namespace tenon::detail
