// Running an operator on the CPU for a device that declines it.
#pragma once

#include "operators/ops/planning.hpp"

namespace tenon::detail {

// It is a host step.
void fall_back(const Stream& stream, const Call& call, const Plan& plan);

}  // namespace tenon::detail
