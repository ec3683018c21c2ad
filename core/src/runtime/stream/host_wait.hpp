// The host's waits for a device. Call these without its mutex, but for the first.
#pragma once

#include "runtime/device/device_state.hpp"

namespace tenon::detail {

// Throws, naming `call`, if this thread is capturing the stream.
void refuse_in_capture(const DeviceState& device, const StreamState& stream, std::string_view call);
void refuse_in_capture(const Stream& stream, std::string_view call);

void synchronize_all(DeviceState& device);

// Waits until the host may read, or write, the tensor's memory. Bad data stays to be reported.
void wait_for_access(const TensorState& tensor, bool writing, hooks::WaitCause cause);

// The same, for a contiguous pinned tensor, giving its bytes.
std::span<std::byte> pinned_bytes(const Tensor& tensor, bool writing, hooks::WaitCause cause);

}  // namespace tenon::detail
