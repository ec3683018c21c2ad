#include "operators/ops/dispatch.hpp"

#include "operators/ops/comparison.hpp"
#include "operators/ops/fallback.hpp"
#include "operators/ops/lowered.hpp"
#include "runtime/submit/submit.hpp"
#include "tenon/transfer.hpp"

namespace tenon::detail {
namespace {

using Route = Plan::Route;

Tensor handle_of(const TensorState* tensor) {
  return tensor == nullptr ? Tensor{} : own_view(*tensor);
}

void dispatch_with(const Stream& stream, const Call& call, std::span<const Tensor> tensors) {
  std::array<const Tensor*, hal::max_operands> pointers{};
  for (std::size_t i = 0; i < tensors.size(); ++i) pointers[i] = &tensors[i];
  dispatch(stream, call.wording, call.schema, {pointers.data(), tensors.size()}, call.attributes,
           call.scalars);
}

// Written operands share no element, so a read one that is exactly one of them meets no other.
bool is_in_place(const Call& call, const TensorState& read) {
  for (std::size_t w = 0; call.schema.in_place && w < call.operands.size(); ++w) {
    const TensorState* const written = call.writes(w) ? call.operands[w] : nullptr;
    if (written == &read || (written != nullptr && is_same_view(*written, read))) return true;
  }
  return false;
}

// Bit i: read operand i may share elements with a written one in a way that a kernel cannot take.
[[gnu::noinline]] std::uint32_t overlapped_reads(const Call& call) {
  std::uint32_t overlapped = 0;
  for (std::size_t w = 0; w < call.operands.size(); ++w) {
    if (call.operands[w] == nullptr || !call.writes(w)) continue;
    const TensorState& written = *call.operands[w];
    for (std::size_t i = 0; i < call.operands.size(); ++i) {
      const TensorState* const other = call.operands[i];
      if (i == w || other == nullptr || !may_meet(*written.storage, *other->storage)) continue;
      if (!call.writes(i)) {
        if (spans_meet(written, *other) && !is_in_place(call, *other)) overlapped |= 1U << i;
      } else if (spans_meet(written, *other) && (span_of(written).place == span_of(*other).place ||
                                                 (written.layout() == TENON_LAYOUT_CONTIGUOUS &&
                                                  other->layout() == TENON_LAYOUT_CONTIGUOUS))) {
        call.refuse(concat(call.name_of(w), " and ", call.name_of(i),
                           " are both written, so they cannot overlap"));
      }
    }
  }
  return overlapped;
}

// Runs the call on copies of the operands that `route` changes, or that are in `also_copied`.
void run_on_copies(const Stream& stream, const Call& call, Route route, std::uint32_t also_copied) {
  std::vector<Tensor> originals;
  std::vector<Tensor> passed;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const Tensor& original = originals.emplace_back(handle_of(call.operands[i]));
    passed.push_back(original);
    if (!original) continue;
    const hal::OperandSchema& operand = call.schema.operands[i];
    const DType dtype =
        route == Route::widened ? widened(operand, original.dtype()) : original.dtype();
    const bool adapts = route == Route::contiguous || route == Route::widened;
    if (((also_copied >> i) & 1U) == 0 && dtype == original.dtype() &&
        (!adapts || original.is_contiguous())) {
      continue;
    }
    ++owner_of(stream).device->counters.operand_copies;
    passed[i] = empty(stream, original.shape(), dtype);
    if (call.reads(i)) copy(stream, original, passed[i]);
  }
  dispatch_with(stream, call, passed);
  for (std::size_t i = 0; i < passed.size(); ++i) {
    if (passed[i] && call.writes(i)) copy(stream, passed[i], originals[i]);
  }
}

void launch(const StreamOwner& stream, const Call& call, const Plan& plan,
            const TensorState* workspace, const CheckSite* check) {
  const std::string_view name = call.wording != nullptr ? call.wording->call : plan.kernel->name;
  submit(stream, Launch(plan.kernel, name, call.operands, call.scalars, workspace, check));
}

void run_natively(const Stream& stream, const Call& call, const Plan& plan) {
  const Tensor workspace =
      plan.workspace_bytes == 0
          ? Tensor{}
          : empty(stream, {static_cast<std::int64_t>(plan.workspace_bytes)}, DType::u8);
  const CheckSite check = call.schema.checks_data ? check_site(call) : CheckSite{};
  launch(owner_of(stream), call, plan, Access::pointer(workspace),
         call.schema.checks_data ? &check : nullptr);
}

[[gnu::noinline]] void dispatch_slowly(const Stream& stream, const Call& call, std::uint64_t key,
                                       Plan& plan) {
  if (plan.route == Route::unknown) {
    DeviceState& device = *owner_of(stream).device;
    validate(call);
    plan = Planner{device}.plan(call);
    device.attached<KernelCache>().add_plan(key, plan);
  }
  run(stream, call, plan);
}

bool shares_written_storage(Operands operands, std::uint32_t written) {
  bool shared = false;
  for (; written != 0; written &= written - 1) {
    const auto w = static_cast<std::size_t>(std::countr_zero(written));
    if (operands[w] == nullptr) continue;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      shared |= i != w && operands[i] != nullptr &&
                may_meet(*operands[w]->storage, *operands[i]->storage);
    }
  }
  return shared;
}

[[noreturn]] void refuse_foreign(const DeviceState& device, const Call& call) {
  for (const TensorState* tensor : call.operands) {
    if (tensor != nullptr && tensor->dtype == DType{}) refuse_missing(*tensor);
  }
  const auto foreign = std::ranges::find_if(call.operands, [&](const TensorState* tensor) {
    return tensor != nullptr && tensor->storage->device != &device;
  });
  const Driver& other = (*foreign)->storage->device->driver;
  other.require_usable();
  call.refuse(concat(call.name_of(static_cast<std::size_t>(foreign - call.operands.begin())),
                     " is on ", other.name, ", and the stream on ", device.driver.name,
                     "; tenon::clone copies it over"));
}

}  // namespace

void run(const Stream& stream, const Call& call, const Plan& plan) {
  if (plan.schema != &call.schema) return run(stream, call.as(*plan.schema), plan);
  if (plan.route == Route::nothing) return;
  const std::uint32_t overlapped = overlapped_reads(call);
  if (overlapped != 0 || plan.route == Route::contiguous || plan.route == Route::widened) {
    return run_on_copies(stream, call, plan.route, overlapped);
  }
  if (plan.route == Route::lowered) return plan.lowered->run(stream, call);
  if (plan.route != Route::native) return fall_back(stream, call, plan);
  if (!is_compared(*owner_of(stream).device, call)) return run_natively(stream, call, plan);
  compare_with_cpu(stream, call,
                   [plan](const Stream& on, const Call& same) { run_natively(on, same, plan); });
}

void dispatch(const Stream& stream, const Wording* wording, const hal::Schema& schema,
              std::span<const Tensor* const> operands, std::span<const std::int64_t> attributes,
              std::span<const tenon_scalar> scalars) {
  const StreamOwner& owner = owner_of(stream);
  DeviceState& device = *owner.device;
  device.driver.require_usable();
  const TensorState* tensors[hal::max_operands];
  std::uint64_t key = mix(reinterpret_cast<std::uintptr_t>(&schema), 0);
  for (const std::int64_t attribute : attributes)
    key = mix(key, static_cast<std::uint64_t>(attribute));
  bool foreign = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const TensorState* const tensor =
        operands[i] == nullptr ? nullptr : Access::pointer(*operands[i]);
    tensors[i] = tensor;
    foreign |= tensor != nullptr && tensor->storage->device != &device;
    key = mix(key, tensor == nullptr ? 0 : tensor->hash());
  }
  const Call call{schema, {tensors, operands.size()}, attributes, scalars, wording};
  if (foreign) [[unlikely]] {
    refuse_foreign(device, call);
  }

  Plan plan = device.attached<KernelCache>().find_plan(key);
  if (plan.route == Route::native && plan.schema == &schema && plan.workspace_bytes == 0 &&
      !schema.checks_data && !device.settings.compare &&
      (!shares_written_storage(call.operands, plan.kernel->written) || overlapped_reads(call) == 0))
      [[likely]] {
    return launch(owner, call, plan, nullptr, nullptr);
  }
  dispatch_slowly(stream, call, key, plan);
}

}  // namespace tenon::detail
