#include "device/device_state.hpp"

#include "stream/callbacks.hpp"
#include "support/log.hpp"

namespace tenon::detail {
namespace {

void destroy(DeviceState* device) noexcept {
  if (device->driver.abandoned()) return;
  if (is_callback_thread()) {
    // Closing waits for the callback threads, and this may be one of them.
    std::thread(destroy, device).detach();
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

void DeviceState::close() noexcept {
  Lock held(mutex);
  if (driver.closed()) return;
  changed.wait(held, [&] { return callback_threads == 0; });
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
