// Choosing a call's version and its route.
#include "operators/ops/planning.hpp"

#include <algorithm>

#include "operators/ops/lowered.hpp"

namespace tenon::detail {
namespace {

using Route = Plan::Route;

bool expresses(const hal::Schema& earlier, const Call& call) {
  for (std::size_t i = earlier.operands.size(); i < call.operands.size(); ++i) {
    if (call.operands[i] != nullptr) return false;
  }
  for (std::size_t i = earlier.attributes.size(); i < call.attributes.size(); ++i) {
    if (call.attributes[i] != call.schema.attributes[i].least) return false;
  }
  try {
    validate(call.as(earlier));
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The call's kernel and its workspace; or a kernel with the refusal, if the plugin declines either.
std::shared_ptr<Kernel> sized_kernel(const Planner& planner, const Call& call,
                                     std::uint64_t& bytes) {
  std::shared_ptr<Kernel> kernel = planner.kernel_for(call, Route::native);
  if (kernel->handle == nullptr || (kernel->flags & TENON_KERNEL_NEEDS_WORKSPACE) == 0)
    return kernel;
  Driver& driver = planner.device.driver;
  if (driver.kernels->workspace_size == nullptr) {
    fail(ErrorCode::plugin_failure, driver.name, " wants a workspace for ", call.name(),
         ", and has no workspace_size function");
  }
  const LaunchFrame frame(call.operands, call.scalars, nullptr);
  const tenon_status status = driver.kernels->workspace_size(kernel->handle, &frame.launch, &bytes);
  if (status == TENON_UNSUPPORTED) return declined(call, take_plugin_text());
  driver.check(status, concat("sizing the workspace of ", call.name()));
  return kernel;
}

Plan choose_route(const Planner& planner, const Call& call) {
  bool has_output = false;
  bool writes = false;
  bool strided = false;
  bool narrow = false;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const TensorState* const tensor = call.operands[i];
    if (tensor == nullptr) continue;
    has_output |= call.writes(i);
    writes |= call.writes(i) && tensor->count != 0;
    strided |= tensor->layout() != TENON_LAYOUT_CONTIGUOUS;
    narrow |= widened(call.schema.operands[i], tensor->dtype) != tensor->dtype;
  }
  if (has_output && !writes) return {.route = Route::nothing};
  const DeviceState& device = planner.device;
  if (std::ranges::count(device.settings.on_host, call.schema.name) != 0 &&
      device.driver.name != "cpu:0") {
    return {.route = Route::sent_to_host, .kernel = declined(call, "TENON_ON_HOST names it")};
  }

  Plan plan{.route = Route::native};
  plan.kernel = sized_kernel(planner, call, plan.workspace_bytes);
  if (plan.kernel->handle != nullptr) return plan;
  // The other routes are made of copies, so they are of no use to the copy operator.
  if (call.schema.name == "copy" || !device.driver.kernels) {
    return {.route = Route::fallback, .kernel = plan.kernel};
  }
  // Nor are they if the plugin has a kernel, and has declined only these shapes.
  if (planner.kernel_for(call, Route::native)->handle != nullptr) strided = narrow = false;
  if (strided && planner.kernel_for(call, Route::contiguous)->handle != nullptr) {
    return {.route = Route::contiguous};
  }
  if (narrow && planner.kernel_for(call, Route::widened)->handle != nullptr) {
    return {.route = Route::widened};
  }
  return plan_lowering(planner, call, plan.kernel->refusal);
}

}  // namespace

DType widened(const hal::OperandSchema& operand, DType dtype) {
  // Where any dtype goes, the bits matter.
  const bool narrow = dtype == DType::f16 || dtype == DType::bf16;
  return narrow && operand.dtypes != hal::dtypes::any ? DType::f32 : dtype;
}

Plan Planner::plan(const Call& call) const {
  const hal::Schema* const earlier = call.schema.earlier;
  return earlier != nullptr && expresses(*earlier, call) ? plan(call.as(*earlier))
                                                         : plan_as_given(call);
}

Plan Planner::plan_as_given(const Call& call) const {
  Plan chosen = choose_route(*this, call);
  chosen.schema = &call.schema;
  return chosen;
}

}  // namespace tenon::detail
