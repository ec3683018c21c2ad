#include "operators/ops/host_call.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

auto span_with(auto& spans, const TensorState& tensor) {
  return std::ranges::find(spans, tensor.storage,
                           [](const HostCall::Span& span) { return span.member->storage; });
}

}  // namespace

Recorded step_for(const Call& call) {
  Recorded step{.kind = Recorded::Kind::host_step,
                .name = std::string(call.name()),
                .scalars = {call.scalars.begin(), call.scalars.end()}};
  for (const std::int64_t attribute : call.attributes) {
    step.scalars.push_back({.integer = attribute});
  }
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    step.operands.emplace_back(call.operands[i], call.reads(i), call.writes(i));
  }
  if (call.schema.checks_data) step.check = check_site(call);
  return step;
}

HostCall::HostCall(const hal::Schema& called, const Recorded& step)
    : schema(called),
      wording{.call = step.name, .check = step.check ? &*step.check : nullptr},
      scalars(std::span(step.scalars).first(schema.scalars.size())) {
  for (const tenon_scalar& each : std::span(step.scalars).subspan(scalars.size())) {
    attributes.push_back(each.integer);
  }
  for (const Recorded::Operand& operand : std::span(step.operands).first(schema.operands.size())) {
    operands.push_back(operand.tensor);
    if (!operand.tensor || operand.tensor.element_count() == 0) continue;
    const TensorState& tensor = state_of(operand.tensor);
    const std::uint64_t begin = tensor.offset / 8 * 8;  // keeps every dtype aligned
    const std::uint64_t end = tensor.offset + tensor.span_bytes();
    if (const auto shared = span_with(spans, tensor); shared == spans.end()) {
      spans.push_back({&tensor, begin, end, operand.read});
    } else {
      *shared = {&tensor, std::min(begin, shared->begin), std::max(end, shared->end),
                 operand.read || shared->needed};
    }
  }
}

std::vector<Tensor> HostCall::run_on(
    const Stream& cpu, const std::function<void(const Span&, const Tensor&)>& fill) const {
  std::vector<Tensor> copies;
  for (const Span& span : spans) {
    copies.push_back(empty(cpu, {static_cast<std::int64_t>(span.end - span.begin)}, DType::u8));
    fill(span, copies.back());
  }
  std::vector<Tensor> on_host(operands.size());
  std::vector<const Tensor*> pointers;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    pointers.push_back(&on_host[i]);
    if (!operands[i]) continue;
    const TensorState& tensor = state_of(operands[i]);
    const auto span = span_with(spans, tensor);
    on_host[i] = tensor.count == 0
                     ? empty(cpu, tensor.shape, tensor.dtype)
                     : make_view(state_of(copies[span - spans.begin()]), tensor.dtype, tensor.shape,
                                 tensor.strides, tensor.offset - span->begin);
  }
  dispatch(cpu, &wording, schema, pointers, attributes, scalars);
  return on_host;
}

}  // namespace tenon::detail
