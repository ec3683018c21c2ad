// Running an operator on the CPU for a device that declines it.
#include <algorithm>

#include "operators/ops/dispatch.hpp"
#include "operators/ops/planning.hpp"
#include "operators/transfer/bytes.hpp"
#include "runtime/stream/capture.hpp"
#include "support/log.hpp"
#include "tenon/transfer.hpp"

namespace tenon::detail {
namespace {

// Plain copies are all that every plugin has, so whole byte spans come to the host, gaps included.
// Operands that share a storage share a span, which keeps interleaved results and work in place.
struct Span {
  const TensorState* member;
  std::uint64_t begin;
  std::uint64_t end;
  bool needed;  // false if it is only overwritten
  Tensor on_host;
};

std::vector<Span> spans_of(const hal::Schema& schema, std::span<const Tensor> operands) {
  std::vector<Span> spans;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || operands[i].element_count() == 0) continue;
    const TensorState& tensor = state_of(operands[i]);
    const bool needed = schema.operands[i].access != hal::Access::write;
    const std::uint64_t begin = tensor.offset / 8 * 8;  // keeps every dtype aligned
    const std::uint64_t end = tensor.offset + tensor.span_bytes();
    const auto shared = std::ranges::find_if(
        spans, [&](const Span& span) { return span.member->storage == tensor.storage; });
    if (shared == spans.end()) {
      spans.push_back({&tensor, begin, end, needed});
    } else {
      *shared = {&tensor, std::min(begin, shared->begin), std::max(end, shared->end),
                 needed || shared->needed};
    }
  }
  return spans;
}

// Only the elements go back. The gaps between them may have been written since they were read.
void write_back(const Stream& cpu, const Tensor& result, const Stream& stream,
                const Tensor& target) {
  const Tensor packed = contiguous(cpu, in_memory_order(result, target));
  const Tensor places = in_memory_order(target, target);
  if (places.is_contiguous()) return carry(cpu, packed, stream, places);
  const Tensor staged = empty(stream, places.shape(), places.dtype());
  carry(cpu, packed, stream, staged);
  copy_bytes(stream, staged, places);
}

void run_on_cpu(const Stream& stream, const hal::Schema& schema, std::span<const Tensor> operands,
                std::span<const std::int64_t> attributes, std::span<const tenon_scalar> scalars,
                const std::string& reason) {
  StreamOwner& owner = owner_of(stream);
  DeviceState& device = *owner.device;
  const auto traced = hooks::fallback(owner.state.trace, schema.name, reason);
  device.count(&Counters::host_steps);
  device.count(&Counters::host_fallbacks);
  const Stream& cpu = owner.fallback_stream();

  std::vector<Span> spans = spans_of(schema, operands);
  for (Span& span : spans) {
    span.on_host = empty(cpu, {static_cast<std::int64_t>(span.end - span.begin)}, DType::u8);
    if (span.needed) {
      carry(stream, byte_view(*span.member, span.begin, span.end - span.begin), cpu, span.on_host);
    }
  }
  std::vector<Tensor> on_host(operands.size());
  std::vector<const Tensor*> pointers;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    pointers.push_back(&on_host[i]);
    if (!operands[i]) continue;
    const TensorState& tensor = state_of(operands[i]);
    const auto span = std::ranges::find_if(
        spans, [&](const Span& each) { return each.member->storage == tensor.storage; });
    on_host[i] = tensor.count == 0 ? empty(cpu, tensor.shape, tensor.dtype)
                                   : make_view(state_of(span->on_host), tensor.dtype, tensor.shape,
                                               tensor.strides, tensor.offset - span->begin);
  }
  dispatch(cpu, schema, pointers, attributes, scalars);

  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || schema.operands[i].access == hal::Access::read) continue;
    if (operands[i].element_count() != 0) write_back(cpu, on_host[i], stream, operands[i]);
  }
  if (!schema.checks_data) return;
  try {
    cpu.synchronize();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::bad_data) throw;
    // As from a native kernel, it is the next host wait that throws.
    const Lock lock = device.lock();
    owner.state.bad_data.report(
        concat(error.what(), ", in place of stream '", owner.name, "' of ", device.driver.name));
  }
}

void permit(DeviceState& device, const hal::Schema& schema, const std::string& reason) {
  const std::string declined =
      concat(device.driver.name, " has no kernel for ", schema.name, " (", reason, ")");
  if (device.driver.name == "cpu:0" || schema.name.find('.') != std::string_view::npos) {
    throw Error(ErrorCode::unsupported, declined);
  }
  if (device.settings.forbid_fallback) {
    fail(ErrorCode::unsupported, declined,
         ", and TENON_FALLBACK=error forbids running it on the CPU");
  }
  const Lock lock = device.lock();
  if (device.kernels.fallbacks_logged.insert(schema.name).second) {
    log(LogLevel::warning, declined + "; it runs on the CPU");
  }
}

}  // namespace

void fall_back(const Stream& stream, const Call& call, const std::string& reason) {
  const hal::Schema& schema = call.schema;
  permit(*owner_of(stream).device, schema, reason);
  Command command{.kind = Command::Kind::host_step, .name = std::string(schema.name)};
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const hal::Access access = schema.operands[i].access;
    command.operands.push_back(capture_operand(call.operands[i], access != hal::Access::write,
                                               access != hal::Access::read));
  }
  command.step = [&schema, &reason,
                  attributes = std::vector(call.attributes.begin(), call.attributes.end()),
                  scalars = std::vector(call.scalars.begin(), call.scalars.end())](
                     const Stream& on, std::span<const Tensor> operands) {
    run_on_cpu(on, schema, operands, attributes, scalars, reason);
  };
  if (Recorder* const recorder = recorder_of(stream)) return recorder->record(std::move(command));
  std::vector<Tensor> operands;
  for (const Command::Operand& operand : command.operands) operands.push_back(operand.tensor);
  command.step(stream, operands);
}

}  // namespace tenon::detail
