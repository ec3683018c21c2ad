#include "operators/transfer/file_access.hpp"

#include <cstring>

#include "operators/transfer/bytes.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "runtime/submit/capture.hpp"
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

void use_storage_table(const Stream& stream, const Tensor& part, const FileRange& range,
                       const ByteObserver& observe, bool reading) {
  const TensorState& state = state_of(part);
  DeviceState& device = *state.storage->device;
  Driver& driver = device.driver;
  wait_for_adopted_work(stream);
  Findings findings =
      wait_for_access(*state.storage, /*writing=*/reading, hooks::WaitCause::host_step);
  if (!reading) raise_bad_data(stream, std::move(findings), /*waited=*/false);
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
  upload_chunks(stream, part, Purpose::plain, [&](std::span<std::byte> chunk, std::uint64_t at) {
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
  download_chunks(stream, part, Purpose::plain, [&](const Chunk& chunk) {
    raise_bad_data(stream, chunk.findings, /*waited=*/false);
    if (observe) observe(chunk.bytes);
    const std::uint64_t offset = range.file_offset + chunk.offset;
    check(write_all(range.file, offset, chunk.bytes), "writing", offset);
  });
}

}  // namespace tenon::detail
