#include "runtime/device/background.hpp"

#include "runtime/device/device_state.hpp"
#include "runtime/device/open.hpp"

namespace tenon::detail {

void note_loan(const Device& handle, std::thread::id borrower, std::shared_future<void> returned) {
  DeviceState& device = state_of(handle);
  const Lock lock(device.guard);
  device.loans.note(borrower, std::move(returned));
}

BackgroundTask::BackgroundTask(const Device& device) : device_(state_of(device)) {
  const Lock lock = device_.lock();
  if (device_.callbacks.shutting_down) {
    fail(ErrorCode::invalid_state, device_.driver.name, " is being closed by tenon::shutdown");
  }
  device_.callbacks.begin_task();
}

BackgroundTask::~BackgroundTask() {
  const Lock lock(device_.guard);
  device_.callbacks.end_task();
}

void refuse_in_callback(std::string_view call) {
  if (!is_callback_thread()) return;
  fail(ErrorCode::invalid_state, call, " cannot be called from a completion callback");
}

void finish_background_tasks() {
  for (const auto& device : devices_in_use()) {
    Lock lock(device->guard);
    device->callbacks.shutting_down = true;
    device->callbacks.wait_for_tasks(lock);
  }
}

void close_devices() {
  for (const auto& device : devices_in_use()) device->close();
}

}  // namespace tenon::detail
