#include "runtime/device/device_state.hpp"

#include "runtime/device/background.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

constexpr std::size_t most_events = 4096;

void destroy(DeviceState* device) noexcept {
  if (device->driver.abandoned()) return;
  if (!is_callback_thread()) {
    device->close();
    delete device;
    return;
  }
  try {
    // Closing waits for the callback threads, and this may be one of them.
    start_detached([device] { destroy(device); });
  } catch (const std::exception& error) {
    log(LogLevel::warning, concat(device->driver.name, " stays open: ", error.what()));
  }
}

}  // namespace

DeviceState::DeviceState(const Plugin& plugin, std::string name, const tenon_device_info& info,
                         tenon_device* opened, const DeviceSettings& chosen)
    : settings(chosen),
      driver(plugin, std::move(name), info, opened, settings.check),
      timer(driver.trace.id(), driver.name, info, plugin.table, opened),
      timeline(driver, guard,
               info.max_events == 0
                   ? most_events
                   : std::min<std::size_t>(most_events, info.max_events - timer.event_share())),
      tracking(timeline),
      loans(timeline),
      memory(timeline, loans, settings.plugin_gc, settings.memory_limit),
      pinned(timeline),
      callbacks(timeline),
      flush_timer(timeline),
      subscribers(timeline, timer) {
  hooks::add_timer(timer);
}

DeviceState::~DeviceState() {
  for (const auto& part : attachments_) delete part.load();
}

std::shared_ptr<DeviceState> DeviceState::make(const Plugin& plugin, std::string name,
                                               const tenon_device_info& info, tenon_device* opened,
                                               const DeviceSettings& settings) {
  return {new DeviceState(plugin, std::move(name), info, opened, settings), destroy};
}

Attachment& DeviceState::attach(Attachment::Place place, Attachment* made) {
  std::unique_ptr<Attachment> part(made);
  Attachment* first = nullptr;
  return attachments_[place].compare_exchange_strong(first, made) ? *part.release() : *first;
}

void DeviceState::close() noexcept {
  Lock held(guard);
  if (driver.closed()) return;
  callbacks.wait_for_tasks(held);
  timeline.finish(held);
  const std::string leak =
      !settings.check || allocation_count == 0
          ? ""
          : concat("check: leak on ", driver.name, ": ", allocation_count, " tensors (",
                   Bytes{memory.live + pinned.live}, ") are still held at tenon::shutdown");
  const std::string untold = tracking.untold();
  held.without([&] {
    if (!leak.empty()) log(LogLevel::error, leak);
    if (!untold.empty()) log(LogLevel::error, untold);
    flush_timer.stop();
    subscribers.close();
    hooks::remove_timer(timer);
  });
  timeline.close(held);
  // The newest first, so that a graph goes before its kernels.
  for (auto object = plugin_objects.rbegin(); object != plugin_objects.rend(); ++object) {
    guard.defer(std::exchange(*object, nullptr));
  }
  memory.close();
  pinned.close();
  driver.mark_closed();
  const auto after_close = callbacks.take_those_for_close();
  held.unlock();
  driver.close();
  for (const auto& callback : after_close) call_back(callback);
}

bool make_room(DeviceState& device, bool again) {
  Lock lock = device.lock();
  if (again && !device.loans.wait(lock)) return false;
  device.memory.trim(lock);
  return true;
}

StreamOwner::~StreamOwner() {
  if (device->driver.abandoned()) return;
  const Lock held(device->guard);
  if (!device->driver.closed()) device->timeline.drop_stream(state);
}

const Stream& StreamOwner::fallback_stream() {
  const std::scoped_lock held(fallback_mutex_);
  if (!fallback_stream_) {
    fallback_stream_ = create_hidden_stream(open_device("cpu:0"), "fallback");
    const StreamOwner& cpu = owner_of(fallback_stream_);
    const Lock lock(cpu.device->guard);
    cpu.state.ledger.stream_text = concat("stream '", name, "' of ", device->driver.name);
  }
  return fallback_stream_;
}

}  // namespace tenon::detail
