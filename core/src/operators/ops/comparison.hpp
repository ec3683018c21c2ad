// TENON_COMPARE: running each kernel beside the CPU's.
#pragma once

#include <functional>

#include "operators/ops/call.hpp"

namespace tenon::detail {

bool is_compared(const DeviceState& device, const Call& call);

// A host step that runs the call through `launch` and on the CPU, and throws if the results differ.
void compare_with_cpu(const Stream& stream, const Call& call,
                      std::function<void(const Stream&, const Call&)> launch);

}  // namespace tenon::detail
