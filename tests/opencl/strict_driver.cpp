#include "strict_driver.hpp"

#include <CL/cl.h>
#include <dlfcn.h>

#include <map>
#include <mutex>
#include <utility>

namespace tenon::testing::strict_driver {
namespace {

std::mutex mutex;
std::vector<std::string> breaches;
std::map<cl_event, cl_command_queue> unflushed;
std::map<cl_kernel, cl_command_queue> users;

void require_flushed(cl_event event, const char* breach) {
  const std::scoped_lock lock(mutex);
  if (unflushed.contains(event)) breaches.emplace_back(breach);
}

}  // namespace

std::vector<std::string> take_breaches() {
  const std::scoped_lock lock(mutex);
  return std::exchange(breaches, {});
}

#define REAL(function) reinterpret_cast<decltype(&::function)>(dlsym(RTLD_NEXT, #function))
#define LAYER extern "C" __attribute__((visibility("default"))) cl_int

LAYER clGetDeviceInfo(cl_device_id device, cl_device_info key, size_t size, void* value,
                      size_t* size_out) {
  const cl_int code = REAL(clGetDeviceInfo)(device, key, size, value, size_out);
  if (code != CL_SUCCESS || value == nullptr) return code;
  if (key == CL_DEVICE_EXTENSIONS && hide_f64) *static_cast<char*>(value) = '\0';
  if (key == CL_DEVICE_MAX_MEM_ALLOC_SIZE && largest_allocation != 0) {
    *static_cast<cl_ulong*>(value) = largest_allocation;
  }
  return code;
}

LAYER clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint count, const cl_event* waits,
                                  cl_event* event) {
  const cl_int code = REAL(clEnqueueMarkerWithWaitList)(queue, count, waits, event);
  const std::scoped_lock lock(mutex);
  if (code == CL_SUCCESS) unflushed[*event] = queue;
  return code;
}

LAYER clFlush(cl_command_queue queue) {
  {
    const std::scoped_lock lock(mutex);
    std::erase_if(unflushed, [&](const auto& entry) { return entry.second == queue; });
  }
  return REAL(clFlush)(queue);
}

LAYER clEnqueueBarrierWithWaitList(cl_command_queue queue, cl_uint count, const cl_event* waits,
                                   cl_event* event) {
  for (cl_uint i = 0; i < count; ++i, ++checked_waits) {
    require_flushed(waits[i], "a queue waits for an event whose own queue was not flushed");
  }
  return REAL(clEnqueueBarrierWithWaitList)(queue, count, waits, event);
}

LAYER clGetEventInfo(cl_event event, cl_event_info key, size_t size, void* value,
                     size_t* size_out) {
  require_flushed(event, "an event is polled whose queue was not flushed");
  return REAL(clGetEventInfo)(event, key, size, value, size_out);
}

LAYER clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                             const size_t* offset, const size_t* global, const size_t* local,
                             cl_uint count, const cl_event* waits, cl_event* event) {
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
  if (kernels_until_failure >= 0 && kernels_until_failure-- == 0) {
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  {
    const std::scoped_lock lock(mutex);
    if (users.try_emplace(kernel, queue).first->second != queue) {
      breaches.emplace_back("two queues, and so two threads, share a kernel object's arguments");
    }
  }
  return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, global, local, count, waits,
                                      event);
}

LAYER clReleaseKernel(cl_kernel kernel) {
  {
    const std::scoped_lock lock(mutex);
    users.erase(kernel);
  }
  return REAL(clReleaseKernel)(kernel);
}

}  // namespace tenon::testing::strict_driver
