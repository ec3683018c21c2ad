// A libvulkan.so.1 that stands in front of the real loader. It counts calls, makes them fail, and
// disguises the device as VULKAN_SPY says:
//
//   card         a discrete GPU, with a transfer queue and a memory budget
//   masked       no f64, shuffles, special values or clock; the least shared memory; 5 groups
//   narrow       no 8-bit or 16-bit storage
//   bare         no buffer addresses
//   no_barriers  drops every barrier, so that the validation layers have something to find
#pragma once

#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdint>

struct Spy {
  std::atomic<int> submissions, transfer_submissions, barriers, dispatches, graph_runs;
  std::atomic<int> breaches;  // a transfer queue was given more than copies
  std::atomic<std::uint64_t> budget{std::uint64_t{1} << 30};
  // What each such call gives, in place of doing its work.
  std::atomic<VkResult> submit_result, end_result, allocate_result;
};

[[gnu::visibility("default")]] extern Spy spy;
// From the real loader.
extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction spy_device_function(VkDevice device,
                                                                                 const char* name);
