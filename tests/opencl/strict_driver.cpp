#include "strict_driver.hpp"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string_view>
#include <utility>

namespace tenon::testing::strict_driver {
namespace {

std::mutex mutex;
std::vector<std::string> breaches;
std::map<cl_event, cl_command_queue> unflushed;
std::map<cl_kernel, cl_command_queue> users;
std::map<cl_device_info, std::uint64_t> pretences;
std::atomic<cl_event> failed_migration = nullptr;

bool refuses() {
  if (refusals == 0) return false;
  --refusals;
  return true;
}

// A queue's kernels so far, and how many of them the host has waited for.
struct Progress {
  int queued = 0;
  int awaited = 0;
  bool drained = false;
};
std::map<cl_command_queue, Progress> progress;
// For each marker, its queue and the number of kernels before it.
std::map<cl_event, std::pair<cl_command_queue, int>> marks;

void note_wait(cl_command_queue queue, int kernels) {
  int& awaited = progress[queue].awaited;
  awaited = std::max(awaited, kernels);
}

bool is_clblasts(cl_program program) {
  std::size_t size = 0;
  clGetProgramInfo(program, CL_PROGRAM_SOURCE, 0, nullptr, &size);
  std::string source(size, '\0');
  clGetProgramInfo(program, CL_PROGRAM_SOURCE, size, source.data(), nullptr);
  return source.find("Xgemm") != std::string::npos;
}

void require_flushed(cl_event event, const char* breach) {
  const std::scoped_lock lock(mutex);
  if (unflushed.contains(event)) breaches.emplace_back(breach);
}

}  // namespace

std::vector<std::string> take_breaches() {
  const std::scoped_lock lock(mutex);
  return std::exchange(breaches, {});
}

void pretend(cl_device_info key, std::uint64_t value) {
  const std::scoped_lock lock(mutex);
  pretences[key] = value;
}

bool may_be_running(cl_command_queue queue) {
  const std::scoped_lock lock(mutex);
  return progress[queue].awaited < progress[queue].queued;
}

bool was_drained(cl_command_queue queue) {
  const std::scoped_lock lock(mutex);
  return progress[queue].drained;
}

void reset() {
  hide_f64 = cannot_build_clblast = no_memory_for_kernels = fail_migration_later = faulty = false;
  refusals = clblast_refusals = 0;
  kernels_until_failure = -1;
  const std::scoped_lock lock(mutex);
  pretences.clear();
}

#define REAL(function) reinterpret_cast<decltype(&::function)>(dlsym(RTLD_NEXT, #function))
#define EXPORTED extern "C" __attribute__((visibility("default")))
#define LAYER EXPORTED cl_int

LAYER clGetDeviceInfo(cl_device_id device, cl_device_info key, size_t size, void* value,
                      size_t* size_out) {
  const cl_int code = REAL(clGetDeviceInfo)(device, key, size, value, size_out);
  if (code != CL_SUCCESS || value == nullptr) return code;
  if (key == CL_DEVICE_EXTENSIONS && hide_f64) *static_cast<char*>(value) = '\0';
  const std::scoped_lock lock(mutex);
  if (pretences.contains(key)) *static_cast<cl_ulong*>(value) = pretences[key];
  return code;
}

LAYER clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                     const char* options, void(CL_CALLBACK* notify)(cl_program, void*),
                     void* user) {
  const std::string_view text = options != nullptr ? options : "";
  for (auto at = text.find("-D"); at != std::string_view::npos; at = text.find("-D", at + 1)) {
    const std::scoped_lock lock(mutex);
    if (text.substr(at, 3) != "-D ") breaches.emplace_back("-D is not followed by a space");
  }
  if (is_clblasts(program)) {
    ++clblast_builds;
    if (cannot_build_clblast) return CL_BUILD_PROGRAM_FAILURE;
  }
  return REAL(clBuildProgram)(program, count, devices, options, notify, user);
}

EXPORTED cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                               cl_command_queue_properties properties,
                                               cl_int* code) {
  if (!refuses()) {
    cl_command_queue queue = REAL(clCreateCommandQueue)(context, device, properties, code);
    const std::scoped_lock lock(mutex);
    progress.erase(queue);  // an earlier queue may have had this address
    return queue;
  }
  *code = CL_OUT_OF_RESOURCES;
  return nullptr;
}

EXPORTED void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem memory, cl_bool blocking,
                                  cl_map_flags flags, size_t offset, size_t size, cl_uint count,
                                  const cl_event* waits, cl_event* event, cl_int* code) {
  if (!refuses()) {
    return REAL(clEnqueueMapBuffer)(queue, memory, blocking, flags, offset, size, count, waits,
                                    event, code);
  }
  *code = CL_OUT_OF_RESOURCES;
  return nullptr;
}

LAYER clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint objects, const cl_mem* memory,
                                 cl_mem_migration_flags flags, cl_uint count, const cl_event* waits,
                                 cl_event* event) {
  ++migrations;
  const cl_int code =
      REAL(clEnqueueMigrateMemObjects)(queue, objects, memory, flags, count, waits, event);
  if (fail_migration_later.exchange(false) && event != nullptr) failed_migration = *event;
  return code;
}

LAYER clFinish(cl_command_queue queue) {
  ++host_waits;
  {
    const std::scoped_lock lock(mutex);
    std::erase_if(unflushed, [&](const auto& entry) { return entry.second == queue; });
    note_wait(queue, progress[queue].queued);
    progress[queue].drained = true;
  }
  return REAL(clFinish)(queue);
}

LAYER clWaitForEvents(cl_uint count, const cl_event* events) {
  ++host_waits;
  for (cl_uint i = 0; i < count; ++i) {
    const std::scoped_lock lock(mutex);
    if (marks.contains(events[i])) std::apply(note_wait, marks[events[i]]);
  }
  return REAL(clWaitForEvents)(count, events);
}

LAYER clSetEventCallback(cl_event event, cl_int state,
                         void(CL_CALLBACK* notify)(cl_event, cl_int, void*), void* user) {
  ++callbacks;
  require_flushed(event, "a callback awaits an event whose queue was not flushed");
  return REAL(clSetEventCallback)(event, state, notify, user);
}

LAYER clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint count, const cl_event* waits,
                                  cl_event* event) {
  const cl_int code = REAL(clEnqueueMarkerWithWaitList)(queue, count, waits, event);
  const std::scoped_lock lock(mutex);
  if (code != CL_SUCCESS) return code;
  unflushed[*event] = queue;
  marks[*event] = {queue, progress[queue].queued};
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
  ++event_queries;
  if (events_are_awaited) require_flushed(event, "an event is polled whose queue was not flushed");
  cl_event same = event;
  const bool found_no_memory = failed_migration.compare_exchange_strong(same, nullptr);
  if (key != CL_EVENT_COMMAND_EXECUTION_STATUS || !(faulty || found_no_memory)) {
    return REAL(clGetEventInfo)(event, key, size, value, size_out);
  }
  *static_cast<cl_int*>(value) = faulty ? CL_OUT_OF_RESOURCES : CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return CL_SUCCESS;
}

LAYER clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                             const size_t* offset, const size_t* global, const size_t* local,
                             cl_uint count, const cl_event* waits, cl_event* event) {
  cl_program program = nullptr;
  clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, nullptr);
  if (is_clblasts(program)) {
    if (clblast_refusals > 0) {
      --clblast_refusals;
      return CL_OUT_OF_RESOURCES;
    }
    ++clblast_kernels;
  }
  if (no_memory_for_kernels) return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
  if (kernels_until_failure >= 0 && kernels_until_failure-- == 0) {
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  {
    const std::scoped_lock lock(mutex);
    ++progress[queue].queued;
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
