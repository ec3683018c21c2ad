#include "operators/transfer/bytes.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "operators/commands/recorder.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "runtime/submit/submit.hpp"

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

class Copy final : public Command {
 public:
  Copy(const TensorState& source, const TensorState& target, Purpose purpose)
      : source_(source),
        target_(target),
        runs_(target),
        list_{use_of(source, true, false),
              Use{target.storage, false, true, source.span_bytes() == target.storage->bytes}} {
    name = "copy";
    kind = kind_of(*source.storage, *target.storage, purpose == Purpose::pageable);
    copies = purpose != Purpose::operand;
    marked = true;
    trace_detail = runs_.bytes();
    calls = runs_.count();
    uses = list_;
  }

  tenon_status issue(const Issue& issue) const override {
    tenon_copy copy = plain_copy(source_, target_);
    copy.bytes = runs_.bytes();
    copy.source_offset += static_cast<std::uint64_t>(issue.call) * copy.bytes;
    copy.target_offset += runs_.offset(issue.call);
    copy.correlation = issue.correlation;
    copy.flags = issue.flags;
    return issue.driver.api.copy(issue.stream, &copy);
  }

  void record(Recorder& recorder) const override {
    if (recorder.has({Recorded::Kind::copy, name, std::array{&source_, &target_}})) return;
    Recorded command{.kind = Recorded::Kind::copy, .name = "copy"};
    command.operands.emplace_back(&source_, true, false);
    command.operands.emplace_back(&target_, false, true);
    recorder.add(std::move(command));
  }

  std::vector<Footprint> footprints() const override {
    return {footprint_of(source_, false), footprint_of(target_, true)};
  }

 private:
  const TensorState& source_;
  const TensorState& target_;
  Runs runs_;
  std::array<Use, 2> list_;
};

// A few bytes that travel inside the command, and so need no pinned memory and no event.
class SmallWrite final : public Command {
 public:
  static constexpr std::uint64_t most_bytes = 4096;

  SmallWrite(const std::byte* data, const TensorState& target)
      : data_(data), target_(target), use_(use_of(target, false, true)) {
    name = "copy";
    kind = hooks::CommandKind::upload;
    copies = true;
    trace_detail = target.span_bytes();
    uses = {&use_, 1};
  }

  tenon_status issue(const Issue& issue) const override {
    const tenon_copy copy{.size = sizeof copy,
                          .target = target_.storage->buffer,
                          .target_offset = target_.storage->offset + target_.offset,
                          .bytes = target_.span_bytes(),
                          .correlation = issue.correlation,
                          .flags = issue.flags,
                          .data = data_};
    return issue.driver.api.copy(issue.stream, &copy);
  }

  void record(Recorder&) const override {
    fail(ErrorCode::invalid_state, "an upload was queued while another thread began a capture");
  }

  std::vector<Footprint> footprints() const override { return {footprint_of(target_, true)}; }

 private:
  const std::byte* data_;
  const TensorState& target_;
  Use use_;
};

// Each chunk writes only a part, though together they may replace all the old values.
void begin_overwriting(const TensorState& target) {
  if (target.span_bytes() > staging_chunk_bytes && target.span_bytes() == target.storage->bytes) {
    forget_bad_data(*target.storage);
  }
}

std::span<std::byte> bytes_of(const Tensor& chunk) {
  const Storage& storage = *state_of(chunk).storage;
  return {storage.address, storage.bytes};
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

void copy_bytes(const Stream& stream, const Tensor& source, const Tensor& target, Purpose purpose) {
  if (source.element_count() == 0) return;
  submit(owner_of(stream), Copy(state_of(source), state_of(target), purpose));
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

void upload_chunks(const Stream& stream, const Tensor& target, Purpose purpose,
                   const std::function<void(std::span<std::byte>, std::uint64_t)>& fill,
                   const Findings& findings) {
  const TensorState& state = state_of(target);
  begin_overwriting(state);
  const std::uint64_t total = state.span_bytes();
  const StreamOwner& owner = owner_of(stream);
  if (total != 0 && findings.empty() &&
      total <= std::min(SmallWrite::most_bytes, owner.device->driver.info.max_inline_bytes)) {
    alignas(64) std::byte data[SmallWrite::most_bytes];
    fill({data, total}, 0);
    return submit(owner, SmallWrite(data, state));
  }
  for (std::uint64_t at = 0; at < total; at += staging_chunk_bytes) {
    const Tensor chunk = new_chunk(stream, total - at);
    fill(bytes_of(chunk), at);
    note_bad_data(stream, *state_of(chunk).storage, findings);
    copy_bytes(stream, chunk, byte_view(state, state.offset + at, chunk.byte_count()), purpose);
  }
}

void download_chunks(const Stream& stream, const Tensor& source, Purpose purpose,
                     const std::function<void(const Chunk&)>& take) {
  const TensorState& state = state_of(source);
  const std::uint64_t total = state.span_bytes();
  const auto cause =
      purpose == Purpose::pageable ? hooks::WaitCause::host_read : hooks::WaitCause::host_step;
  const auto request = [&](std::uint64_t at) {
    if (at >= total) return Tensor{};
    Tensor chunk = new_chunk(stream, total - at);
    copy_bytes(stream, byte_view(state, state.offset + at, chunk.byte_count()), chunk, purpose);
    return chunk;
  };
  // The next chunk is on its way while this one is taken.
  Tensor next = request(0);
  for (std::uint64_t at = 0; at < total; at += staging_chunk_bytes) {
    const Tensor chunk = std::exchange(next, request(at + staging_chunk_bytes));
    take({bytes_of(chunk), at, wait_for_access(*state_of(chunk).storage, false, cause)});
  }
}

void carry(const Stream& from, const Tensor& source, const Stream& to, const Tensor& target,
           Purpose purpose) {
  const TensorState& state = state_of(target);
  begin_overwriting(state);
  download_chunks(from, source, purpose, [&](const Chunk& chunk) {
    upload_chunks(
        to, byte_view(state, state.offset + chunk.offset, chunk.bytes.size()), Purpose::plain,
        [&](std::span<std::byte> staging, std::uint64_t) {
          std::memcpy(staging.data(), chunk.bytes.data(), chunk.bytes.size());
        },
        chunk.findings);
  });
}

void try_room_to_carry(const Stream& stream, std::uint64_t bytes) {
  const Tensor chunks[]{new_chunk(stream, bytes), new_chunk(stream, bytes)};
}

}  // namespace tenon::detail
