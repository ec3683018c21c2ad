#include "operators/transfer/bytes.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/stream/capture.hpp"
#include "runtime/stream/enqueue.hpp"
#include "runtime/stream/host_wait.hpp"

namespace tenon::detail {
namespace {

hooks::CommandKind kind_of(const Storage& source, const Storage& target, bool pageable) {
  using enum hooks::CommandKind;
  if (source.pinned) return pageable ? pageable_upload : upload;
  if (target.pinned) return pageable ? pageable_download : download;
  return device_copy;
}

Tensor new_chunk(const Stream& stream, std::uint64_t bytes_left) {
  const auto bytes = static_cast<std::int64_t>(std::min(bytes_left, staging_chunk_bytes));
  return empty_pinned(stream.device(), {bytes}, DType::u8);
}

// A tensor's elements in row-major order, as equal runs of adjacent bytes.
class Runs {
 public:
  explicit Runs(const TensorState& tensor) : tensor_(tensor), outer_axes_(tensor.shape.size()) {
    for (; outer_axes_ > 0; --outer_axes_) {
      const std::int64_t extent = tensor.shape[outer_axes_ - 1];
      if (extent != 1 && tensor.strides[outer_axes_ - 1] != length_) break;
      length_ *= extent;
    }
  }

  std::int64_t count() const { return tensor_.count / length_; }
  std::uint64_t bytes() const { return bytes_of(length_); }
  // From the tensor's first element.
  std::uint64_t offset(std::int64_t run) const {
    std::int64_t elements = 0;
    for (std::size_t axis = outer_axes_; axis-- > 0; run /= tensor_.shape[axis]) {
      elements += run % tensor_.shape[axis] * tensor_.strides[axis];
    }
    return bytes_of(elements);
  }

 private:
  std::uint64_t bytes_of(std::int64_t elements) const {
    return static_cast<std::uint64_t>(elements * dtype_bits(tensor_.dtype) / 8);
  }

  const TensorState& tensor_;
  std::size_t outer_axes_;
  std::int64_t length_ = 1;
};

// Under the device's mutex. After a failure it can be queued again from the start.
void queue_copy(DeviceState& device, StreamState& stream, const TensorState& source,
                const TensorState& target, bool pageable) {
  // Reading the download is a host wait, which reports what earlier kernels met.
  if (target.storage->pinned) stream.bad_data.queue_check(device.timeline, stream);
  const std::array uses{Use{&source, false}, Use{&target, true}};
  order(device, stream, "copy", uses);
  const tenon_copy whole = plain_copy(source, target);
  const Runs runs(target);
  for (std::int64_t run = 0; run < runs.count(); ++run) {
    tenon_copy copy = whole;
    copy.bytes = runs.bytes();
    copy.source_offset += static_cast<std::uint64_t>(run) * copy.bytes;
    copy.target_offset += runs.offset(run);
    {
      const hooks::Command traced(stream.trace, kind_of(*source.storage, *target.storage, pageable),
                                  {}, copy.bytes);
      copy.correlation = traced.correlation();
      device.driver.check(device.driver.api.copy(stream.handle, &copy), "copy");
    }
    stamp(device, stream, uses);  // each one, since the plugin may refuse the next
  }
  // At once, so that a consumer never waits for the copy queued after this one.
  device.timeline.record(stream);
}

}  // namespace

tenon_copy plain_copy(const TensorState& source, const TensorState& target) {
  return {.size = sizeof(tenon_copy),
          .target = target.storage->buffer,
          .target_offset = target.storage->offset + target.offset,
          .source = source.storage->buffer,
          .source_offset = source.storage->offset + source.offset,
          .bytes = source.span_bytes()};
}

void copy_bytes(const Stream& handle, const Tensor& from, const Tensor& to, bool pageable) {
  const TensorState& source = state_of(from);
  const TensorState& target = state_of(to);
  if (source.count == 0) return;
  const StreamOwner& owner = owner_of(handle);
  DeviceState& device = *owner.device;
  StreamState& stream = owner.state;
  Lock lock = device.lock(stream);
  if (Recorder* const recorder = recorder_of(stream)) {
    lock.unlock();
    return recorder->record({.kind = Command::Kind::copy,
                             .name = "copy",
                             .operands = {capture_operand(&source, true, false),
                                          capture_operand(&target, false, true)}});
  }
  device.with_room(lock, &stream, [&] { queue_copy(device, stream, source, target, pageable); });
}

Tensor in_memory_order(const Tensor& tensor, const Tensor& model) {
  const TensorState& state = state_of(tensor);
  std::vector<std::size_t> axes(state.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {},
                    [&](std::size_t axis) { return std::pair(-model.strides()[axis], axis); });
  Shape shape;
  Shape strides;
  for (const std::size_t axis : axes) {
    shape.push_back(state.shape[axis]);
    strides.push_back(state.strides[axis]);
  }
  return make_view(state, state.dtype, shape, strides, state.offset);
}

void upload_chunks(const Stream& stream, const Tensor& target, bool pageable,
                   const std::function<void(std::span<std::byte>, std::uint64_t)>& fill) {
  const TensorState& state = state_of(target);
  const std::uint64_t total = state.span_bytes();
  for (std::uint64_t at = 0; at < total; at += staging_chunk_bytes) {
    const Tensor chunk = new_chunk(stream, total - at);
    fill(pinned_bytes(chunk, true, hooks::WaitCause::staging), at);
    copy_bytes(stream, chunk, byte_view(state, state.offset + at, chunk.byte_count()), pageable);
  }
}

void download_chunks(const Stream& stream, const Tensor& source, hooks::WaitCause cause,
                     const std::function<void(std::span<const std::byte>, std::uint64_t)>& take) {
  const TensorState& state = state_of(source);
  const std::uint64_t total = state.span_bytes();
  const auto request = [&](std::uint64_t at) {
    if (at >= total) return Tensor{};
    Tensor chunk = new_chunk(stream, total - at);
    copy_bytes(stream, byte_view(state, state.offset + at, chunk.byte_count()), chunk,
               cause == hooks::WaitCause::host_read);
    return chunk;
  };
  // The next chunk is on its way while this one is taken.
  Tensor next = request(0);
  for (std::uint64_t at = 0; at < total; at += staging_chunk_bytes) {
    const Tensor chunk = std::exchange(next, request(at + staging_chunk_bytes));
    take(pinned_bytes(chunk, false, cause), at);
  }
}

void carry(const Stream& from, const Tensor& source, const Stream& to, const Tensor& target) {
  const TensorState& state = state_of(target);
  download_chunks(from, source, hooks::WaitCause::host_step,
                  [&](std::span<const std::byte> chunk, std::uint64_t at) {
                    upload_chunks(to, byte_view(state, state.offset + at, chunk.size()), false,
                                  [&](std::span<std::byte> staging, std::uint64_t) {
                                    std::memcpy(staging.data(), chunk.data(), chunk.size());
                                  });
                  });
}

}  // namespace tenon::detail
