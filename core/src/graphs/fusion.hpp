// Merging a capture's elementwise commands into single programs of `map`.
#pragma once

#include "operators/commands/recorder.hpp"

namespace tenon::detail {

// `commands` are those of the capture with that id, which has ended. Those that the plugin would
// not take as one kernel stay as they are.
std::vector<Recorded> fuse(DeviceState& device, std::uint32_t capture,
                           std::vector<Recorded> commands);

}  // namespace tenon::detail
