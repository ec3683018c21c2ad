// Asking how an operator would run.
#pragma once

#include "tenon/device.hpp"
#include "tenon/hal/schema.hpp"

namespace tenon::detail {

OperatorSupport support_for(DeviceState& device, const hal::Schema& schema, DType dtype);

}  // namespace tenon::detail
