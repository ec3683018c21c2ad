// Copies of every kind, each built from the plugin's plain copy and the copy operator.
#include <cstring>

#include "operators/commands/host_step.hpp"
#include "operators/ops/operands.hpp"
#include "operators/transfer/bytes.hpp"
#include "operators/transfer/file_access.hpp"
#include "runtime/device/background.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/stream/host_access.hpp"
#include "runtime/submit/capture.hpp"
#include "tenon/hal/operators/data.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {
namespace {

bool is_on(const Stream& stream, const Tensor& tensor) {
  return state_of(tensor).storage->device == owner_of(stream).device.get();
}

// A device copy of a pinned tensor's span, gaps included, viewed as the tensor views it.
Tensor mirror(const Stream& stream, const Tensor& pinned) {
  const TensorState& state = state_of(pinned);
  const Tensor span = byte_view(state, state.offset, state.span_bytes());
  const Tensor memory = empty(stream, span.shape(), DType::u8);
  copy_bytes(stream, span, memory);
  return make_view(state_of(memory), pinned.dtype(), pinned.shape(), pinned.strides(), 0);
}

// `source` as a contiguous tensor in device memory of `stream`'s device, which it belongs to.
Tensor dense(const Stream& stream, const Tensor& source) {
  return source.is_contiguous() && !source.is_pinned() ? source : clone(stream, source);
}

// Has `write` fill a contiguous device tensor of `shape` and `dtype`, whose values end in `target`.
template <typename Write>
void write_through(const Stream& stream, const Shape& shape, DType dtype, const Tensor& target,
                   Write&& write) {
  if (target.is_contiguous() && !target.is_pinned() && is_on(stream, target) &&
      target.dtype() == dtype && target.shape() == shape) {
    return write(target);
  }
  const Tensor staged = empty(stream, shape, dtype);
  write(staged);
  copy(stream, staged, target);
}

Stream stream_for(const Stream& stream, const Tensor& tensor) {
  return is_on(stream, tensor) ? stream
                               : create_hidden_stream(tensor.device(), "copy between devices");
}

void carry_over(const Stream& stream, std::span<const Tensor> in, std::span<const Tensor> out) {
  const Tensor& source = in[0];
  const Tensor& target = out[0];
  const Stream from = stream_for(stream, source);
  const Stream to = stream_for(stream, target);
  write_through(to, source.shape(), source.dtype(), target,
                [&](const Tensor& arrival) { carry(from, dense(from, source), to, arrival); });
  // The program may read its own memory once `stream` is done, and cannot wait for the hidden one.
  if (Storage& storage = *state_of(target).storage; to != stream && storage.adopted) {
    wait_for_access(storage, false, hooks::WaitCause::host_step);
  }
}

// What the other device stages is at most the values as they travel, and its own tensor's span.
void try_room_to_carry_over(const Stream& stream, const Recorded& step) {
  const Tensor& source = step.operands[0].tensor;
  const Tensor& target = step.operands[1].tensor;
  const Tensor& far = is_on(stream, source) ? target : source;
  const Stream there = stream_for(stream, far);
  try_room_to_carry(stream, source.byte_count());
  try_room_to_carry(there, source.byte_count());
  const bool plain = far.is_contiguous() && !far.is_pinned();
  if (plain && far.dtype() == source.dtype() && far.shape() == source.shape()) return;
  const auto span = static_cast<std::int64_t>(plain ? 0 : state_of(far).span_bytes());
  const Tensor staged[]{empty(there, source.shape(), source.dtype()),
                        empty(there, {span}, DType::u8)};
}

// What the stream's own device stages is left outside the host step, so a graph plans for it.
void copy_between_devices(const Stream& stream, const Tensor& source, const Tensor& target) {
  const auto step = [&](const Tensor& from, const Tensor& to) {
    Recorded command = make_counted_step("copy between devices", {from}, {to}, carry_over);
    command.try_room = try_room_to_carry_over;
    run_or_record(stream, std::move(command));
  };
  if (is_on(stream, source)) return step(dense(stream, source), target);
  write_through(stream, source.shape(), source.dtype(), target,
                [&](const Tensor& arrival) { step(source, arrival); });
}

void copy_within_device(const Stream& stream, const Tensor& source, const Tensor& target) {
  const TensorState& from = state_of(source);
  const TensorState& to = state_of(target);
  if (is_same_view(from, to)) return;
  const bool plain = from.dtype == to.dtype && from.count == to.count && source.is_contiguous() &&
                     target.is_contiguous();
  if (plain && !(source.is_pinned() && target.is_pinned())) {
    return copy_bytes(stream, spans_meet(from, to) ? clone(stream, source) : source, target);
  }
  if (source.is_pinned()) return copy_within_device(stream, mirror(stream, source), target);
  const Tensor expanded = source.expand(to.shape);
  if (target.is_pinned()) {
    const Tensor places = in_memory_order(target, target);
    const Tensor staged = empty(stream, places.shape(), to.dtype);
    copy_within_device(stream, in_memory_order(expanded, target), staged);
    return copy_bytes(stream, staged, places);
  }
  dispatch(stream, hal::operators::copy::schema, {&expanded, &target});
}

void check_pageable(const Stream& stream, std::string_view call, const Tensor& tensor,
                    std::size_t bytes) {
  if (bytes != tensor.byte_count()) {
    refuse(call, " is given ", bytes, " bytes, and ", describe(state_of(tensor)), " has ",
           tensor.byte_count());
  }
  refuse_in_capture(stream, call);
}

}  // namespace
}  // namespace detail

void copy(const Stream& stream, const Tensor& source, const Tensor& target) {
  using namespace detail;
  owner_of(stream).device->driver.require_usable();
  if (Shape shape = target.shape(); !broadcast(shape, source.shape()) || shape != target.shape()) {
    refuse_operands("copy", "source must broadcast to the shape of target",
                    {{"source", source}, {"target", target}});
  }
  if (state_of(target).repeats()) {
    refuse("copy cannot write to a broadcast view, whose elements repeat (",
           describe(state_of(target)), ")");
  }
  if (!is_on(stream, source) && !is_on(stream, target)) {
    refuse("copy on a stream of ", stream.device().name(), " is given tensors of ",
           source.device().name(), " and ", target.device().name(),
           "; use a stream of one of those");
  }
  if (target.element_count() == 0) return;
  if (is_on(stream, source) && is_on(stream, target)) {
    return copy_within_device(stream, source, target);
  }
  copy_between_devices(stream, source, target);
}

Tensor clone(const Stream& stream, const Tensor& source) {
  Tensor result = empty(stream, source.shape(), source.dtype());
  copy(stream, source, result);
  return result;
}

Tensor cast(const Stream& stream, const Tensor& source, DType dtype) {
  if (source.dtype() == dtype) return source;
  Tensor result = empty(stream, source.shape(), dtype);
  copy(stream, source, result);
  return result;
}

Tensor contiguous(const Stream& stream, const Tensor& source) {
  return source.is_contiguous() ? source : clone(stream, source);
}

Tensor reshape(const Stream& stream, const Tensor& source, const Shape& shape) {
  Tensor view = detail::try_view(source, shape);
  return view ? view : clone(stream, source).view(shape);
}

void upload_bytes(const Stream& stream, std::span<const std::byte> bytes, const Tensor& target) {
  detail::check_pageable(stream, "tenon::upload", target, bytes.size());
  detail::write_through(stream, target.shape(), target.dtype(), target, [&](const Tensor& arrival) {
    detail::upload_chunks(stream, arrival, detail::Purpose::pageable,
                          [&](std::span<std::byte> chunk, std::uint64_t at) {
                            const auto traced = detail::hooks::staging(chunk.size());
                            std::memcpy(chunk.data(), bytes.data() + at, chunk.size());
                          });
  });
}

Tensor download(const Stream& stream, const Tensor& source) {
  Tensor result = empty_pinned(stream.device(), source.shape(), source.dtype());
  copy(stream, source, result);
  return result;
}

void download_bytes(const Stream& stream, const Tensor& source, std::span<std::byte> bytes) {
  detail::take_bytes(stream, source, bytes, /*as_wait=*/true);
}

void detail::take_bytes(const Stream& stream, const Tensor& source, std::span<std::byte> bytes,
                        bool as_wait) {
  check_pageable(stream, "tenon::to_vector or download_bytes", source, bytes.size());
  Findings findings;
  download_chunks(stream, is_on(stream, source) ? dense(stream, source) : clone(stream, source),
                  Purpose::pageable, [&](const Chunk& chunk) {
                    const auto traced = hooks::staging(chunk.bytes.size());
                    std::memcpy(bytes.data() + chunk.offset, chunk.bytes.data(),
                                chunk.bytes.size());
                    findings.insert(findings.end(), chunk.findings.begin(), chunk.findings.end());
                  });
  raise_bad_data(stream, std::move(findings), as_wait);
}

}  // namespace tenon
