#include "operators/ops/fallback.hpp"

#include "operators/commands/description.hpp"
#include "operators/commands/host_step.hpp"
#include "operators/ops/host_call.hpp"
#include "operators/transfer/bytes.hpp"
#include "runtime/submit/capture.hpp"
#include "support/log.hpp"
#include "tenon/transfer.hpp"

namespace tenon::detail {
namespace {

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

// The CPU holds each span, and at most as much again for packed results.
void try_room(const Stream& stream, const hal::Schema& schema, const Recorded& step) {
  const Stream& cpu = owner_of(stream).fallback_stream();
  const HostCall call(schema, step);
  std::vector<Tensor> held;
  for (const HostCall::Span& span : call.spans) {
    const std::uint64_t bytes = span.end - span.begin;
    try_room_to_carry(stream, bytes);
    try_room_to_carry(cpu, bytes);
    held.push_back(empty(cpu, {static_cast<std::int64_t>(bytes)}, DType::u8));
  }
  for (const Recorded::Operand& staged : std::span(step.operands).subspan(call.operands.size())) {
    if (staged.tensor) held.push_back(empty(cpu, staged.tensor.shape(), staged.tensor.dtype()));
  }
}

hooks::Scope begin_fallback(const StreamOwner& owner, std::string_view name,
                            std::string_view reason, std::string_view shapes) {
  ++owner.device->counters.host_steps;
  ++owner.device->counters.host_fallbacks;
  return hooks::fallback(owner.state.trace, name, reason, shapes);
}

std::string shapes_of(const hal::Schema& schema, const Recorded& step) {
  std::vector<const TensorState*> operands(schema.operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i)
    operands[i] = Access::pointer(step.operands[i].tensor);
  return shapes_text(schema, operands);
}

void run_on_cpu(const Stream& stream, const hal::Schema& schema, const Recorded& step,
                const std::string& reason) {
  StreamOwner& owner = owner_of(stream);
  const auto traced =
      begin_fallback(owner, schema.name, reason, hooks::recording() ? shapes_of(schema, step) : "");
  const Stream& cpu = owner.fallback_stream();

  HostCall call(schema, step);
  const std::vector<Tensor> on_host =
      call.run_on(cpu, [&](const HostCall::Span& span, const Tensor& target) {
        if (!span.needed) return;
        carry(stream, span.bytes(), cpu, target,
              schema.name == "copy" ? Purpose::plain : Purpose::operand);
      });
  for (std::size_t i = 0; i < on_host.size(); ++i) {
    const Tensor& operand = call.operands[i];
    if (!operand || !step.operands[i].written || operand.element_count() == 0) continue;
    write_back(cpu, on_host[i], stream, operand, step.operands[on_host.size() + i].tensor);
  }
}

void permit(DeviceState& device, std::string_view name, const std::string& declined) {
  if (device.settings.forbid_fallback) {
    fail(ErrorCode::unsupported, declined,
         ", and TENON_FALLBACK=error forbids running it on the CPU");
  }
  if (device.attached<KernelCache>().note_fallback(name)) {
    log(LogLevel::warning, declined + "; it runs on the CPU");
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
  permit(device, schema.name, declined);
}

}  // namespace

void fall_back(const Stream& stream, const Call& call, const Plan& plan) {
  const hal::Schema& schema = call.schema;
  const std::string& reason = plan.kernel->refusal;
  if (plan.route == Plan::Route::fallback) permit(*owner_of(stream).device, call, reason);
  // The staging of each operand follows the operands.
  Recorded step = step_for(call);
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    step.operands.emplace_back(Access::pointer(staging_for(stream, step.operands[i])), false, true);
  }
  step.step = [&schema, reason](const Stream& on, const Recorded& self) {
    run_on_cpu(on, schema, self, reason);
  };
  step.try_room = [&schema](const Stream& on, const Recorded& self) { try_room(on, schema, self); };
  run_or_record(stream, std::move(step));
}

}  // namespace tenon::detail

void tenon::host_fallback(const Stream& stream, std::string_view name, std::string_view reason,
                          const std::function<void()>& work, std::string_view shapes) {
  using namespace detail;
  if (!work) refuse("host_fallback needs a function for '", name, "'");
  const StreamOwner& owner = owner_of(stream);
  const Driver& driver = owner.device->driver;
  driver.require_usable();
  refuse_in_capture(stream, name);
  permit(*owner.device, name, concat(driver.name, " has no kernel for ", name, " (", reason, ")"));
  const auto traced = begin_fallback(owner, name, reason, shapes);
  work();
}
