#include "runtime/stream/host_wait.hpp"

#include "runtime/stream/callbacks.hpp"
#include "runtime/stream/enqueue.hpp"

namespace tenon {
namespace detail {
namespace {

// Calls `wait` with the stream's end, until every kernel's bad data has been checked for.
template <typename Wait>
void drain(DeviceState& device, StreamState& stream, Wait&& wait) {
  for (bool again = true; again && stream.handle != nullptr;) {
    stream.bad_data.queue_check(device.timeline, stream);
    again = stream.bad_data.unchecked();
    wait(device.timeline.record(stream));
    again = again && stream.claimant == std::thread::id{};
  }
}

void refuse_in_any_capture(const DeviceState& device, std::string_view call) {
  for (const auto& stream : device.timeline.streams()) refuse_in_capture(device, *stream, call);
}

}  // namespace

void refuse_in_capture(const DeviceState& device, const StreamState& stream,
                       std::string_view call) {
  if (recorder_of(stream) == nullptr) return;
  fail(ErrorCode::invalid_state, call, " is not allowed while stream '", stream.name, "' of ",
       device.driver.name,
       " is being captured, since nothing runs then; call it outside the capture");
}

void refuse_in_capture(const Stream& stream, std::string_view call) {
  const StreamOwner& owner = owner_of(stream);
  const Lock lock = owner.device->lock(owner.state);
  refuse_in_capture(*owner.device, owner.state, call);
}

void synchronize_all(DeviceState& device) {
  Lock lock = device.lock();
  refuse_in_any_capture(device, "Device::synchronize");
  ++device.counters.device_syncs;
  const auto& streams = device.timeline.streams();
  const auto busy =
      std::ranges::count_if(streams, [](const auto& each) { return each->done < each->last; });
  const auto traced = hooks::device_sync(device.driver.trace, static_cast<int>(busy));
  device.timeline.host_waits += busy > 0 ? 1 : 0;
  // By slot, since streams may be added while the mutex is let go.
  for (Slot slot = 0; slot < streams.size(); ++slot) {
    StreamState& stream = *streams[slot];
    device.wait_for_claim(lock, stream);
    drain(device, stream, [&](Point end) { device.timeline.wait_on_host(lock, end); });
  }
  for (Slot slot = 0; slot < streams.size(); ++slot)
    wait_for_callbacks(device, lock, *streams[slot]);
  device.timeline.raise_bad_data();
}

void wait_for_access(const TensorState& tensor, bool writing, hooks::WaitCause cause) {
  DeviceState& device = *tensor.storage->device;
  Lock lock = device.lock();
  if (tensor.count != 0) device.timeline.wait_on_host(lock, stamps_of(tensor), writing, cause);
}

std::span<std::byte> pinned_bytes(const Tensor& tensor, bool writing, hooks::WaitCause cause) {
  const TensorState& state = state_of(tensor);
  wait_for_access(state, writing, cause);
  return {state.storage->address + state.offset, state.span_bytes()};
}

}  // namespace detail

void Stream::synchronize() const {
  const detail::StreamOwner& owner = detail::owner_of(*this);
  detail::DeviceState& device = *owner.device;
  detail::Lock lock = device.lock(owner.state);
  refuse_in_capture(device, owner.state, "Stream::synchronize");
  detail::drain(device, owner.state, [&](detail::Point end) {
    device.timeline.wait_on_host(lock, end, detail::hooks::WaitCause::stream);
  });
  wait_for_callbacks(device, lock, owner.state);
  owner.state.bad_data.raise(device.driver, owner.state);
}

std::span<std::byte> Tensor::host_bytes(DType expected, bool writing) const {
  using namespace detail;
  const TensorState& tensor = state_of(*this);
  const char* const call = writing ? "Tensor::write" : "Tensor::read";
  if (!is_pinned() || !is_contiguous()) {
    refuse(call, " needs a contiguous pinned tensor, which this ", describe(tensor),
           " is not; tenon::download makes one");
  }
  if (expected != tensor.dtype) refuse(call, " is asked for ", expected, " of ", describe(tensor));
  DeviceState& device = *tensor.storage->device;
  Lock lock = device.lock();
  refuse_in_any_capture(device, call);
  if (tensor.count == 0) return {};
  const Stamps stamps = stamps_of(tensor);
  device.timeline.wait_on_host(lock, stamps, writing,
                               writing ? hooks::WaitCause::staging : hooks::WaitCause::host_read);
  stamps.for_each([&](const Stamp& stamp) {
    if (!writing && stamp.written != 0) device.timeline.raise_bad_data({stamp.slot, stamp.written});
  });
  return {tensor.storage->address + tensor.offset, tensor.span_bytes()};
}

}  // namespace tenon
