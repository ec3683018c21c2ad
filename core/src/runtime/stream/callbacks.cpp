#include "runtime/stream/callbacks.hpp"

#include "support/log.hpp"

namespace tenon::detail {
namespace {

thread_local bool runs_callbacks = false;

void run_callbacks(DeviceState& device, StreamState& stream) {
  runs_callbacks = true;
  Lock lock(device.mutex);
  while (!stream.callbacks.empty()) {
    std::exception_ptr error;
    try {
      device.driver.require_usable();
      device.timeline.wait_on_host(lock, {stream.slot, stream.callbacks.front().tick});
    } catch (...) {
      error = std::current_exception();
    }
    auto function = std::move(stream.callbacks.front().function);
    lock.unlock();
    if (!exiting) call_logging_errors([&] { function(error); });
    function = nullptr;
    lock.lock();
    stream.callbacks.pop_front();
    ++stream.callbacks_finished;
    device.changed.notify_all();
  }
  --device.background_tasks;
  device.changed.notify_all();
}

}  // namespace

void add_callback(DeviceState& device, StreamState& stream,
                  std::function<void(std::exception_ptr)>&& function) {
  const Tick tick = device.timeline.record(stream).tick;
  if (stream.callbacks.empty()) {
    start_detached([&device, &stream] { run_callbacks(device, stream); });
    ++device.background_tasks;
  }
  stream.callbacks.push_back({tick, std::move(function)});
}

void wait_for_callbacks(DeviceState& device, Lock& lock, StreamState& stream) {
  if (runs_callbacks) return;
  const std::uint64_t target = stream.callbacks_finished + stream.callbacks.size();
  device.changed.wait(lock, [&] { return stream.callbacks_finished >= target; });
}

void call_logging_errors(const std::function<void()>& function) noexcept {
  try {
    function();
  } catch (const std::exception& thrown) {
    log(LogLevel::error, concat("a completion callback threw: ", thrown.what()));
  } catch (...) {
    log(LogLevel::error, "a completion callback threw");
  }
}

bool is_callback_thread() noexcept { return runs_callbacks; }

}  // namespace tenon::detail
