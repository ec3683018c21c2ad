// A layer between the plugin and the real driver, in this test program only. It notes breaches of
// rules in the OpenCL specification that PoCL does not mind, and can make the device look poorer.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace tenon::testing::strict_driver {

// Each takes effect for devices that are opened afterwards.
inline std::atomic<bool> hide_f64 = false;
inline std::atomic<std::uint64_t> largest_allocation = 0;  // 0: the driver's own
// This many kernels are queued, and the next one fails for lack of memory. Negative: none fails.
inline std::atomic<int> kernels_until_failure = -1;

// Waits of one queue for another that the layer has checked.
inline std::atomic<int> checked_waits = 0;

// The breaches since the last call.
std::vector<std::string> take_breaches();

}  // namespace tenon::testing::strict_driver
