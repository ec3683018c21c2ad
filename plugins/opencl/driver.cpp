#include "driver.hpp"

#include <CL/cl_ext.h>

#include <future>

#include "tenon/hal/descriptor.hpp"
#include "tenon/hal/prepare.hpp"

namespace tenon::opencl {
namespace {

struct Meaning {
  cl_int code;
  const char* name;
  tenon_status status;
};

#define TENON_MEANING(code, status) \
  Meaning { code, #code, status }
// Drivers report a fault in a kernel as CL_OUT_OF_RESOURCES, from whichever call comes next.
constexpr Meaning meanings[]{
    TENON_MEANING(CL_DEVICE_NOT_AVAILABLE, TENON_BUSY),
    TENON_MEANING(CL_COMPILER_NOT_AVAILABLE, TENON_UNSUPPORTED),
    TENON_MEANING(CL_PROFILING_INFO_NOT_AVAILABLE, TENON_UNSUPPORTED),
    TENON_MEANING(CL_MEM_OBJECT_ALLOCATION_FAILURE, TENON_OUT_OF_MEMORY),
    TENON_MEANING(CL_OUT_OF_HOST_MEMORY, TENON_OUT_OF_MEMORY),
    TENON_MEANING(CL_INVALID_BUFFER_SIZE, TENON_OUT_OF_MEMORY),
    TENON_MEANING(CL_MAP_FAILURE, TENON_OUT_OF_MEMORY),
    TENON_MEANING(CL_OUT_OF_RESOURCES, TENON_DEVICE_LOST),
    TENON_MEANING(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, TENON_DEVICE_LOST),
    TENON_MEANING(CL_INVALID_VALUE, TENON_INVALID_ARGUMENT),
    TENON_MEANING(CL_INVALID_DEVICE, TENON_INVALID_ARGUMENT),
    TENON_MEANING(CL_INVALID_CONTEXT, TENON_INVALID_ARGUMENT),
    TENON_MEANING(CL_INVALID_COMMAND_QUEUE, TENON_INVALID_ARGUMENT),
    TENON_MEANING(CL_INVALID_MEM_OBJECT, TENON_INVALID_ARGUMENT),
    TENON_MEANING(CL_INVALID_OPERATION, TENON_INVALID_ARGUMENT),
};
#undef TENON_MEANING

// "OpenCL 3.0 vendor's words" without its first word.
std::string opencl_version(cl_device_id device) {
  const std::string text = text_property(clGetDeviceInfo, device, CL_DEVICE_VERSION);
  return text.substr(text.find(' ') + 1);
}

// A device that does not answer must not hide the others.
bool is_usable(cl_device_id device) try {
  return hal::Version(opencl_version(device)) >= hal::Version("1.2") &&
         property<cl_bool>(clGetDeviceInfo, device, CL_DEVICE_ENDIAN_LITTLE) == CL_TRUE;
} catch (const hal::Failure& failure) {
  if (failure.status() == TENON_OUT_OF_MEMORY) throw;
  hal::log(TENON_LOG_WARNING, std::string("opencl: leaving out a device: ") + failure.what());
  return false;
}

// The list of devices is made once, so a passing lack of memory must not leave any out.
bool answered(cl_int code, const char* call) {
  if (code == CL_OUT_OF_HOST_MEMORY) fail(code, call);
  return code == CL_SUCCESS;
}

std::vector<cl_device_id> find_devices() {
  hal::reserve_standard_descriptors();  // drivers keep files open
  cl_uint count = 0;
  const cl_int code = clGetPlatformIDs(0, nullptr, &count);
  if (!answered(code, "clGetPlatformIDs") || count == 0) {
    throw hal::Failure(TENON_UNSUPPORTED,
                       "no OpenCL platform was found: install the vendor's OpenCL driver", code);
  }
  std::vector<cl_platform_id> platforms(count);
  check(clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");
  std::vector<cl_device_id> usable;
  for (cl_platform_id platform : platforms) {
    // A driver without its hardware must not hide the others.
    const auto list = [&](cl_uint room, cl_device_id* devices, cl_uint* found) {
      return answered(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, devices, found),
                      "clGetDeviceIDs");
    };
    if (!list(0, nullptr, &count)) continue;
    std::vector<cl_device_id> devices(count);
    if (list(count, devices.data(), nullptr)) {
      std::copy_if(devices.begin(), devices.end(), std::back_inserter(usable), is_usable);
    }
  }
  if (usable.empty()) hal::decline("no OpenCL platform has a little-endian device of version 1.2");
  return usable;
}

std::int32_t kind_of(cl_device_id device) {
  const auto type = property<cl_device_type>(clGetDeviceInfo, device, CL_DEVICE_TYPE);
  if ((type & CL_DEVICE_TYPE_CPU) == 0) return TENON_DEVICE_ACCELERATOR;
  // No real device is both; Oclgrind is.
  return (type & CL_DEVICE_TYPE_GPU) != 0 ? TENON_DEVICE_SIMULATOR : TENON_DEVICE_CPU;
}

}  // namespace

void fail(cl_int code, const std::string& call) {
  const auto* found = std::ranges::find(meanings, code, &Meaning::code);
  const bool known = found != std::end(meanings);
  throw hal::Failure(
      known ? found->status : TENON_INVALID_ARGUMENT,
      call + " failed with " + (known ? found->name : "error " + std::to_string(code)), code);
}

void check_allocation(cl_int code, const char* call) {
  if (code == CL_OUT_OF_RESOURCES) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, std::string(call) + " failed with CL_OUT_OF_RESOURCES",
                       code);
  }
  check(code, call);
}

const std::vector<cl_device_id>& all_devices() {
  // Never destroyed, since other threads may open devices while the process exits.
  static const auto* const devices = new std::vector(find_devices());
  return *devices;
}

tenon_device_info describe(cl_device_id device) {
  tenon_device_info info{
      .size = sizeof info,
      .kind = kind_of(device),
      .traits = TENON_TRAIT_SPECIALISES | TENON_TRAIT_BATCHES,
      .memory_bytes = property<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_GLOBAL_MEM_SIZE),
      .max_allocation_bytes =
          property<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
      .alignment = property<cl_uint>(clGetDeviceInfo, device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8,
      .max_inline_bytes = longest_pattern};
  hal::set_text(info.name, text_property(clGetDeviceInfo, device, CL_DEVICE_NAME));
  const std::string driver = text_property(clGetDeviceInfo, device, CL_DRIVER_VERSION);
  hal::set_text(info.driver_version,
                driver.substr(std::min(driver.find_first_of("0123456789"), driver.size())));
  const std::string version = opencl_version(device);
  hal::set_text(info.sdk_version, version.substr(0, version.find(' ')));
  return info;
}

Queue create_queue(cl_context context, cl_device_id device,
                   cl_command_queue_properties properties) {
  return Queue(create(clCreateCommandQueue, "clCreateCommandQueue", context, device, properties));
}

Event enqueue_marker(cl_command_queue queue) {
  Event event;
  check(clEnqueueMarkerWithWaitList(queue, 0, nullptr, event.receive()),
        "clEnqueueMarkerWithWaitList");
  return event;
}

void enqueue_wait(cl_command_queue queue, const Event& event) {
  cl_event handle = event.get();
  check(clEnqueueBarrierWithWaitList(queue, 1, &handle, nullptr), "clEnqueueBarrierWithWaitList");
}

cl_int state_of(const Event& event) {
  cl_int state = CL_COMPLETE;
  const cl_int code =
      clGetEventInfo(event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, nullptr);
  return code == CL_SUCCESS ? state : code;
}

hal::Failure fault(cl_int state) {
  return {TENON_DEVICE_LOST, "a command ended with error " + std::to_string(state), state};
}

cl_int sleep_until(const Event& event) {
  // The driver may call back after this has returned, or never if the command fails.
  using Signal = std::promise<void>;
  cl_event handle = event.get();
  if (state_of(event) > CL_COMPLETE) {
    auto* const signal = new Signal;
    const std::future<void> ended = signal->get_future();
    const auto wake = [](cl_event, cl_int, void* given) {
      std::unique_ptr<Signal>(static_cast<Signal*>(given))->set_value();
    };
    if (clSetEventCallback(handle, CL_COMPLETE, wake, signal) != CL_SUCCESS)
      wake(handle, 0, signal);
    while (ended.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
      if (state_of(event) <= CL_COMPLETE) break;
    }
  }
  // Only this makes the command's writes visible to the host.
  return clWaitForEvents(1, &handle);
}

cl_int finish(cl_command_queue queue) {
  Event last;
  if (clEnqueueMarkerWithWaitList(queue, 0, nullptr, last.receive()) == CL_SUCCESS &&
      clFlush(queue) == CL_SUCCESS) {
    sleep_until(last);
  }
  return clFinish(queue);
}

void wait_for(const Event& event) {
  if (const cl_int code = sleep_until(event); code != CL_SUCCESS) {
    const cl_int state = state_of(event);
    throw fault(state < 0 ? state : code);
  }
}

std::int64_t time_of(const Event& event, cl_profiling_info which) {
  return static_cast<std::int64_t>(property<cl_ulong>(clGetEventProfilingInfo, event.get(), which));
}

}  // namespace tenon::opencl
