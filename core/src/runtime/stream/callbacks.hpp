// Completion callbacks. A stream with callbacks pending has a thread that waits and runs them, so
// one that is held up delays no other stream's.
#pragma once

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

// Under the device's mutex: calls `function` after all that is queued on the stream so far.
// It is moved from only if nothing is thrown.
void add_callback(DeviceState& device, StreamState& stream,
                  std::function<void(std::exception_ptr)>&& function);

// Waits for the callbacks that the stream has now, unless this thread itself runs callbacks.
void wait_for_callbacks(DeviceState& device, Lock& lock, StreamState& stream);

bool is_callback_thread() noexcept;

// For a user's code that has no caller to throw to. Call it without the device's mutex.
void call_logging_errors(const std::function<void()>& function) noexcept;

}  // namespace tenon::detail
