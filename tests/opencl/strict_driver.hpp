// A layer between the plugin and the real driver, in this test program only. It notes breaches of
// rules in the OpenCL specification that PoCL does not mind, and can make the device look poorer.
#pragma once

#include <CL/cl.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace tenon::testing::strict_driver {

// Each takes effect for devices that are opened afterwards.
inline std::atomic<bool> hide_f64 = false;
inline std::atomic<bool> cannot_build_clblast = false;
// Replaces a device's 64-bit property, or the first of a list of them.
void pretend(cl_device_info key, std::uint64_t value);

// This many maps and new queues are refused with CL_OUT_OF_RESOURCES.
inline std::atomic<int> refusals = 0;
// The next migration is accepted, and its event then tells that it found no memory.
inline std::atomic<bool> fail_migration_later = false;
// Every event tells of a fault.
inline std::atomic<bool> faulty = false;
// This many kernels are queued, and the next one fails for lack of memory. Negative: none fails.
inline std::atomic<int> kernels_until_failure = -1;
// Every kernel fails so.
inline std::atomic<bool> no_memory_for_kernels = false;
// This many of CLBlast's kernels are refused with CL_OUT_OF_RESOURCES.
inline std::atomic<int> clblast_refusals = 0;

inline std::atomic<int> clblast_kernels = 0;  // that were queued
inline std::atomic<int> event_queries = 0;
// Whether someone polls until an event is done. Otherwise a lazy one may be polled unflushed.
inline std::atomic<bool> events_are_awaited = false;
inline std::atomic<int> callbacks = 0;
// Waits of one queue for another that the layer has checked.
inline std::atomic<int> checked_waits = 0;
inline std::atomic<int> clblast_builds = 0;
inline std::atomic<int> migrations = 0;
// Calls of clFinish and clWaitForEvents.
inline std::atomic<int> host_waits = 0;

// Whether a kernel was put on the queue that the host has not waited for.
bool may_be_running(cl_command_queue queue);
// Whether clFinish was called on the queue.
bool was_drained(cl_command_queue queue);

// Makes the device look as it is.
void reset();

// The breaches since the last call.
std::vector<std::string> take_breaches();

}  // namespace tenon::testing::strict_driver
