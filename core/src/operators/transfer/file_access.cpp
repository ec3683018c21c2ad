#include "operators/transfer/file_access.hpp"

#include <cstring>

#include "operators/transfer/bytes.hpp"
#include "runtime/stream/host_wait.hpp"
#include "support/file_io.hpp"

namespace tenon::detail {
namespace {

void check(int error, std::string_view action, std::uint64_t offset) {
  if (error == 0) return;
  fail(ErrorCode::io, action, " the file from byte ", offset, " failed: ", std::strerror(error));
}

Tensor checked_part(const Stream& stream, const Tensor& tensor, const FileRange& range) {
  const StreamOwner& owner = owner_of(stream);
  const TensorState& state = state_of(tensor);
  if (state.storage->device != owner.device.get() || tensor.is_pinned() ||
      !tensor.is_contiguous() || range.bytes > tensor.byte_count() ||
      range.tensor_offset > tensor.byte_count() - range.bytes) {
    refuse("a file range must lie within a contiguous tensor of ", owner.device->driver.name);
  }
  refuse_in_capture(stream, "saving or loading");
  return byte_view(state, state.offset + range.tensor_offset, range.bytes);
}

// What the program has queued directly on an adopted stream has left no stamps. This waits for as
// much of that as comes before `stream`'s end.
void wait_for_adopted_work(const Stream& stream) {
  const StreamOwner& owner = owner_of(stream);
  Timeline& timeline = owner.device->timeline;
  Lock lock = owner.device->lock(owner.state);
  if (owner.state.adopted) {
    return timeline.wait_on_host(lock, timeline.record(owner.state), hooks::WaitCause::host_step);
  }
  for (Slot slot = 0; slot < owner.state.follows.size(); ++slot) {
    if (!timeline.stream(slot).adopted) continue;
    timeline.wait_on_host(lock, {slot, owner.state.follows[slot]}, hooks::WaitCause::host_step);
  }
}

void use_storage_table(const Stream& stream, const Tensor& part, const FileRange& range,
                       const ByteObserver& observe, bool reading) {
  const TensorState& state = state_of(part);
  DeviceState& device = *state.storage->device;
  Driver& driver = device.driver;
  wait_for_adopted_work(stream);
  wait_for_access(state, /*writing=*/reading, hooks::WaitCause::host_step);
  tenon_file_transfer transfer{.size = sizeof transfer,
                               .file = range.file,
                               .file_offset = range.file_offset,
                               .buffer = state.storage->buffer,
                               .buffer_offset = state.storage->offset + state.offset,
                               .bytes = range.bytes,
                               .user = const_cast<ByteObserver*>(&observe)};
  if (observe) {
    transfer.observe = [](void* user, const void* data, std::uint64_t bytes) {
      (*static_cast<const ByteObserver*>(user))({static_cast<const std::byte*>(data), bytes});
    };
  }
  std::unique_lock turn(device.file_mutex, std::defer_lock);
  if (!driver.has(TENON_TRAIT_DIVISIBLE_BUFFERS)) turn.lock();
  driver.check((reading ? driver.storage->read : driver.storage->write)(driver.device, &transfer),
               reading ? "reading the file" : "writing the file");
}

}  // namespace

void read_file_range(const Stream& stream, const Tensor& tensor, const FileRange& range,
                     const ByteObserver& observe) {
  const Tensor part = checked_part(stream, tensor, range);
  if (range.bytes == 0) return;
  if (owner_of(stream).device->driver.storage)
    return use_storage_table(stream, part, range, observe, true);
  upload_chunks(stream, part, false, [&](std::span<std::byte> chunk, std::uint64_t at) {
    const std::uint64_t offset = range.file_offset + at;
    check(read_all(range.file, offset, chunk), "reading", offset);
    if (observe) observe(chunk);
  });
}

void write_file_range(const Stream& stream, const Tensor& tensor, const FileRange& range,
                      const ByteObserver& observe) {
  const Tensor part = checked_part(stream, tensor, range);
  if (range.bytes == 0) return;
  if (owner_of(stream).device->driver.storage)
    return use_storage_table(stream, part, range, observe, false);
  download_chunks(stream, part, hooks::WaitCause::host_step,
                  [&](std::span<const std::byte> chunk, std::uint64_t at) {
                    if (observe) observe(chunk);
                    const std::uint64_t offset = range.file_offset + at;
                    check(write_all(range.file, offset, chunk), "writing", offset);
                  });
}

}  // namespace tenon::detail
