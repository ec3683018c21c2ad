// The slow half of dispatch: what is done the first time that a device meets a call.
#pragma once

#include "operators/ops/call.hpp"
#include "operators/ops/kernel_cache.hpp"

namespace tenon::detail {

struct Planner {
  DeviceState& device;
  bool only_asks = false;  // nothing is kept or counted

  // Prepares what a valid call needs, in the lowest version that expresses it.
  Plan plan(const Call& call) const;
  // The same in the call's own version.
  Plan plan_as_given(const Call& call) const;

  // The kernel for the operands as `route` passes them, or one that holds the refusal.
  std::shared_ptr<Kernel> kernel_for(const Call& call, Plan::Route route) const;
};

std::shared_ptr<Kernel> declined(const Call& call, std::string refusal);

// The dtype in which Route::widened passes an operand.
DType widened(const hal::OperandSchema& operand, DType dtype);

// Runs a valid call by its plan.
void run(const Stream& stream, const Call& call, const Plan& plan);

}  // namespace tenon::detail
