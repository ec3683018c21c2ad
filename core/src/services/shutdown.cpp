// The orderly end of everything that the core has started.
#include "runtime/device/device_state.hpp"
#include "runtime/device/open.hpp"
#include "runtime/stream/callbacks.hpp"
#include "services/checkpoint/background.hpp"
#include "tenon/runtime.hpp"

namespace tenon {

void shutdown() {
  using namespace detail;
  if (is_callback_thread()) {
    fail(ErrorCode::invalid_state, "tenon::shutdown cannot be called from a completion callback");
  }
  checkpoint::finish_saves();
  const auto devices = devices_in_use();
  // One device's callbacks may use another device.
  for (const auto& device : devices) {
    Lock lock(device->mutex);
    device->shutting_down = true;
    device->changed.wait(lock, [&] { return device->background_tasks == 0; });
  }
  checkpoint::finish_saves();  // callbacks may have started more
  for (const auto& device : devices) device->close();
}

}  // namespace tenon
