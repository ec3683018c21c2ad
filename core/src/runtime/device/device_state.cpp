#include "runtime/device/device_state.hpp"

#include "runtime/stream/callbacks.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

void destroy(DeviceState* device) noexcept {
  if (device->driver.abandoned()) return;
  if (is_callback_thread()) {
    // Closing waits for the callback threads, and this may be one of them.
    start_detached([device] { destroy(device); });
    return;
  }
  device->close();
  delete device;
}

}  // namespace

DeviceState::DeviceState(const Plugin& plugin, std::string name, const tenon_device_info& info,
                         tenon_device* opened, const DeviceSettings& chosen)
    : settings(chosen),
      driver(plugin, std::move(name), info, opened, settings.check),
      timeline(driver),
      memory(timeline, settings.plugin_gc, settings.memory_limit),
      pinned(timeline) {}

std::shared_ptr<DeviceState> DeviceState::make(const Plugin& plugin, std::string name,
                                               const tenon_device_info& info, tenon_device* opened,
                                               const DeviceSettings& settings) {
  return {new DeviceState(plugin, std::move(name), info, opened, settings), destroy};
}

void DeviceState::wait_for_claim(Lock& held, StreamState& stream) {
  if (stream.claimant == std::this_thread::get_id()) {
    fail(ErrorCode::invalid_state, "stream '", stream.name, "' of ", driver.name,
         " cannot be used from inside its own submitted kernel");
  }
  changed.wait(held, [&] { return stream.claimant == std::thread::id{}; });
}

bool DeviceState::make_room(Lock& held, StreamState* stream, bool again) {
  if (!held) held = lock();
  if (again && !memory.wait_for_loans(held)) return false;
  memory.trim(held);
  if (stream != nullptr) wait_for_claim(held, *stream);
  return true;
}

void DeviceState::close() noexcept {
  Lock held(mutex);
  if (driver.closed()) return;
  changed.wait(held, [&] { return background_tasks == 0; });
  if (settings.check && storage_count != 0) {
    log(LogLevel::error,
        concat("check: leak on ", driver.name, ": ", storage_count, " tensors (",
               Bytes{memory.live + pinned.live}, ") are still held at tenon::shutdown"));
  }
  timeline.close(held);
  for (const auto& release : on_close) release();
  kernels.close(driver);
  for (tenon_buffer* buffer : adopted_buffers) driver.deallocate(buffer, false, 0);
  memory.close();
  pinned.close();
  driver.close();
  const auto releases = std::move(late_releases);
  held.unlock();
  for (const auto& release : releases) call_logging_errors(release);
}

BackgroundTask::BackgroundTask(DeviceState& device) : device_(device) {
  const Lock held = device.lock();
  if (device.shutting_down) {
    fail(ErrorCode::invalid_state, device.driver.name, " is being closed by tenon::shutdown");
  }
  ++device.background_tasks;
}

BackgroundTask::~BackgroundTask() {
  const Lock held(device_.mutex);
  --device_.background_tasks;
  device_.changed.notify_all();
}

StreamOwner::~StreamOwner() {
  if (device->driver.abandoned()) return;
  const Lock held(device->mutex);
  if (!device->driver.closed()) device->timeline.drop_stream(state);
}

const Stream& StreamOwner::fallback_stream() {
  const std::scoped_lock held(fallback_mutex_);
  if (!fallback_stream_) fallback_stream_ = open_device("cpu:0").create_stream("fallback");
  return fallback_stream_;
}

}  // namespace tenon::detail
