// Running an operator on the CPU for a device that declines it.
#include <algorithm>

#include "operators/commands/host_step.hpp"
#include "operators/ops/planning.hpp"
#include "operators/transfer/bytes.hpp"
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
// `staged` is from `staging_for`.
void write_back(const Stream& cpu, const Tensor& result, const Stream& stream, const Tensor& target,
                const Tensor& staged) {
  const Tensor packed = contiguous(cpu, in_memory_order(result, target));
  const Tensor places = in_memory_order(target, target);
  carry(cpu, packed, stream, staged ? staged : places);
  if (staged) copy_bytes(stream, staged, places);
}

// Device memory for a result that has gaps.
Tensor staging_for(const Stream& stream, const Recorded::Operand& operand) {
  if (!operand.tensor || !operand.written) return {};
  const Tensor places = in_memory_order(operand.tensor, operand.tensor);
  return places.is_contiguous() ? Tensor{} : empty(stream, places.shape(), places.dtype());
}

// The step has the call's operands and then the staging of each; its scalars and then its
// attributes.
std::vector<Tensor> operands_of(const hal::Schema& schema, const Recorded& step) {
  std::vector<Tensor> operands;
  for (std::size_t i = 0; i < schema.operands.size(); ++i)
    operands.push_back(step.operands[i].tensor);
  return operands;
}

// The CPU holds each span, and at most as much again for packed results.
void try_room(const Stream& stream, const hal::Schema& schema, const Recorded& step) {
  const Stream& cpu = owner_of(stream).fallback_stream();
  const std::vector<Tensor> operands = operands_of(schema, step);
  std::vector<Tensor> held;
  for (const Span& span : spans_of(schema, operands)) {
    const std::uint64_t bytes = span.end - span.begin;
    try_room_to_carry(stream, bytes);
    try_room_to_carry(cpu, bytes);
    held.push_back(empty(cpu, {static_cast<std::int64_t>(bytes)}, DType::u8));
  }
  for (const Recorded::Operand& staged : std::span(step.operands).subspan(operands.size())) {
    if (staged.tensor) held.push_back(empty(cpu, staged.tensor.shape(), staged.tensor.dtype()));
  }
}

void run_on_cpu(const Stream& stream, const hal::Schema& schema, const Recorded& step,
                const std::string& reason) {
  StreamOwner& owner = owner_of(stream);
  const auto traced = hooks::fallback(owner.state.trace, schema.name, reason);
  ++owner.device->counters.host_steps;
  ++owner.device->counters.host_fallbacks;
  const Stream& cpu = owner.fallback_stream();

  const std::vector<Tensor> operands = operands_of(schema, step);
  std::vector<Span> spans = spans_of(schema, operands);
  for (Span& span : spans) {
    span.on_host = empty(cpu, {static_cast<std::int64_t>(span.end - span.begin)}, DType::u8);
    if (span.needed) {
      carry(stream, byte_view(*span.member, span.begin, span.end - span.begin), cpu, span.on_host,
            schema.name == "copy" ? Purpose::plain : Purpose::operand);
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
  const std::span scalars = std::span(step.scalars).first(schema.scalars.size());
  std::vector<std::int64_t> attributes;
  for (const tenon_scalar& each : std::span(step.scalars).subspan(scalars.size())) {
    attributes.push_back(each.integer);
  }
  const Wording wording{.call = step.name, .check = step.check ? &*step.check : nullptr};
  dispatch(cpu, &wording, schema, pointers, attributes, scalars);

  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || !step.operands[i].written || operands[i].element_count() == 0) continue;
    write_back(cpu, on_host[i], stream, operands[i], step.operands[operands.size() + i].tensor);
  }
}

void permit(DeviceState& device, const Call& call, const std::string& reason) {
  const hal::Schema& schema = call.schema;
  const std::string declined =
      concat(device.driver.name, " has no kernel for ", schema.name,
             call.name() == schema.name ? "" : concat(", which ", call.name(), " needs"), " (",
             reason, ")");
  if (device.driver.name == "cpu:0" || schema.name.find('.') != std::string_view::npos) {
    throw Error(ErrorCode::unsupported, declined);
  }
  if (device.settings.forbid_fallback) {
    fail(ErrorCode::unsupported, declined,
         ", and TENON_FALLBACK=error forbids running it on the CPU");
  }
  if (device.attached<KernelCache>().note_fallback(schema.name)) {
    log(LogLevel::warning, declined + "; it runs on the CPU");
  }
}

}  // namespace

void fall_back(const Stream& stream, const Call& call, const std::string& reason) {
  const hal::Schema& schema = call.schema;
  permit(*owner_of(stream).device, call, reason);
  Recorded step{.kind = Recorded::Kind::host_step,
                .name = std::string(call.name()),
                .scalars = {call.scalars.begin(), call.scalars.end()}};
  for (const std::int64_t attribute : call.attributes)
    step.scalars.push_back({.integer = attribute});
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const hal::Access access = schema.operands[i].access;
    step.operands.emplace_back(call.operands[i], access != hal::Access::write,
                               access != hal::Access::read);
  }
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    step.operands.emplace_back(Access::pointer(staging_for(stream, step.operands[i])), false, true);
  }
  if (schema.checks_data) step.check = check_site(call);
  step.step = [&schema, reason](const Stream& on, const Recorded& self) {
    run_on_cpu(on, schema, self, reason);
  };
  step.try_room = [&schema](const Stream& on, const Recorded& self) { try_room(on, schema, self); };
  run_or_record(stream, std::move(step));
}

}  // namespace tenon::detail
