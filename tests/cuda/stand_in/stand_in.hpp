// A stand-in for NVIDIA's driver, NVRTC and cuBLASLt, for testing the cuda plugin. It is not a GPU:
// it compiles the plugin's kernels for the host, and runs them there.
//
// Work runs late, and device addresses cannot be read by the host. A call that breaks a rule of the
// driver's documentation ends the process with a message, so that no caller can overlook it.
//
// The environment sets up what happens before a test can call in:
//   STAND_IN_VERSION=N      the driver's version, such as 11040
//   STAND_IN_DEVICES=N      the number of devices (default 2)
//   STAND_IN_POOLS=0        no stream-ordered allocator
//   STAND_IN_FAULT_AFTER=N  the Nth copy faults, and its context keeps that error
//   STAND_IN_SEED=N         decides the order of blocks, warps and threads (default 1)
//   STAND_IN_BREAK=OLD=>NEW changes the text of each kernel that is compiled
#pragma once

#include <cuda.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace stand_in {

// How often the function with that symbol has been called.
int calls(const std::string& symbol);

// How many calls may have waited for all work on the device, as freeing memory outside a pool does.
int whole_device_waits();

// Makes the Nth call from now that creates something run out of memory; 0 calls that off. Returns
// how far off the last such failure still was.
int fail_creation(int nth);

void set_compute_capability(int capability);

enum class Cublas : std::uint8_t {
  works,
  cannot_start,
  declines,
  fails  // a product is queued and then reports that it failed, and the context works on
};
void set_cublas(Cublas behaviour);

// While the clock of events is held, only `skip_time` moves it on.
void hold_time(bool held);
void skip_time(std::chrono::nanoseconds time);

// The number of primary contexts that are retained.
int live_contexts();

// The kernels launched or captured since the last call.
std::vector<std::string> take_launches();

}  // namespace stand_in
