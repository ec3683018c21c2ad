// A stand-in for NVIDIA's driver and for cuBLAS, for testing the cuda plugin's host side. It is not
// a GPU: it moves bytes and multiplies matrices, but checks a kernel's launch and runs none.
//
// Work runs late, and device addresses cannot be read by the host. A call that breaks a rule of the
// driver's documentation ends the process with a message, so that no caller can overlook it.
//
// The environment sets up what happens before a test can call in:
//   STAND_IN_VERSION=N      the driver's version, such as 11040
//   STAND_IN_DEVICES=N      the number of devices (default 2)
//   STAND_IN_POOLS=0        no stream-ordered allocator
//   STAND_IN_FAULT_AFTER=N  the Nth copy faults, and its context keeps that error
#pragma once

#include <cuda.h>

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

void set_compute_capability(int major);
void set_cublas_works(bool works);
// While this is set, a GEMM is queued and then reports that it failed, and the context works on.
void set_products_fail(bool fail);

// The number of primary contexts that are retained.
int live_contexts();

struct Launch {
  std::string kernel;
  unsigned threads;
  std::vector<std::uint64_t> wide_parameters;  // those of 64 bits, as the kernel declares them
};
// The kernels launched or captured since the last call.
std::vector<Launch> take_launches();

}  // namespace stand_in
