// Gives `torch.profiler` the devices' kernels and copies, each with the operator that queued it.
#pragma once

#include <c10/core/Device.h>

#include <tenon/device.hpp>

namespace torch_tenon {

void register_with_torch_profiler();

// A profile that is running takes in a device that opens.
void announce_to_torch_profiler(c10::DeviceIndex index, const tenon::Device& device);

}  // namespace torch_tenon
