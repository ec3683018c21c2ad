// Runs a kernel that was compiled for the host, with each thread of a block as a fiber.
#pragma once

#include "cuda_on_host.hpp"

namespace stand_in {

// Blocks, the warps of a block and the threads of a warp take their turns in a seeded order. A warp
// runs as far as the next barrier before another starts, which shows up a barrier that is missing.
void run_grid(StandInKernel& kernel, unsigned blocks, unsigned threads, void* const* arguments);

inline constexpr unsigned warp_size = 32;

// For the thread of a kernel that is running: its number, and waits for its block and for its warp.
unsigned running_thread();
void barrier();
void meet_warp();

}  // namespace stand_in
