// What a profile says of a command: its shapes, its cost, and what it worked on. These are called
// only while something records.
#pragma once

#include "operators/commands/launch.hpp"
#include "operators/commands/recorder.hpp"

namespace tenon::detail {

// "f32[8, 576], f32[576] -> f32[8, 576]"
std::string shapes_text(const hal::Schema& schema, Operands operands);

// Under the device's lock, before the launch is stamped. `newest` is the stream's last tick.
hooks::Work describe_launch(const Kernel& kernel, Operands operands,
                            std::span<const tenon_scalar> scalars, Tick newest);

// For a native graph, whose commands these are.
hooks::Name describe_nodes(std::span<const Recorded> commands);

}  // namespace tenon::detail
