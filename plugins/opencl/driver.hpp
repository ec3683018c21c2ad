// The OpenCL API made safe to use: owned handles, errors as exceptions, and the list of devices.
#pragma once

#include <CL/cl.h>

#include <string>
#include <utility>
#include <vector>

#include "tenon/hal/helper.hpp"

namespace tenon::opencl {

// Owns one reference to an OpenCL object.
template <typename Object, cl_int(CL_API_CALL* Release)(Object)>
class Handle {
 public:
  Handle() = default;
  explicit Handle(Object object) : object_(object) {}
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() {
    if (object_ != nullptr) Release(object_);
  }

  explicit operator bool() const { return object_ != nullptr; }
  Object get() const { return object_; }
  // Drops the present object, and gives a call the place to write a new one.
  Object* receive() {
    *this = Handle();
    return &object_;
  }

 private:
  Object object_ = nullptr;
};

using Context = Handle<cl_context, clReleaseContext>;
using Queue = Handle<cl_command_queue, clReleaseCommandQueue>;
using Memory = Handle<cl_mem, clReleaseMemObject>;
using Event = Handle<cl_event, clReleaseEvent>;
using Program = Handle<cl_program, clReleaseProgram>;
using Kernel = Handle<cl_kernel, clReleaseKernel>;

// Throws the hal::Failure that the driver's code means.
[[noreturn]] void fail(cl_int code, const std::string& call);

inline void check(cl_int code, const char* call) {
  if (code != CL_SUCCESS) fail(code, call);
}

// For a call that makes something. There CL_OUT_OF_RESOURCES means what it says, and the host can
// free memory and try again; had it been a fault, the next wait would show that.
void check_allocation(cl_int code, const char* call);

// Calls a function whose last parameter takes the error code.
template <typename Function, typename... Arguments>
auto create(Function function, const char* call, Arguments... arguments) {
  cl_int code = CL_SUCCESS;
  const auto result = function(arguments..., &code);
  check_allocation(code, call);
  return result;
}

// A fixed-size property, from one of the clGet*Info functions.
template <typename Value, typename Getter, typename... Keys>
Value property(Getter getter, Keys... keys) {
  Value value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some properties are handles, which are pointers
  check(getter(keys..., sizeof(Value), &value, nullptr), "reading a property");
  return value;
}

template <typename Getter, typename... Keys>
std::string text_property(Getter getter, Keys... keys) {
  std::size_t size = 0;
  check(getter(keys..., 0, nullptr, &size), "reading a property");
  std::string text(size, '\0');
  check(getter(keys..., size, text.data(), nullptr), "reading a property");
  return text.substr(0, text.find('\0'));
}

// The devices of all platforms that have OpenCL 1.2 or later. With none, throws TENON_UNSUPPORTED.
const std::vector<cl_device_id>& all_devices();

// The most bytes that clEnqueueFillBuffer takes with it.
inline constexpr std::uint64_t longest_pattern = 128;

tenon_device_info describe(cl_device_id device);

// An in-order queue.
Queue create_queue(cl_context context, cl_device_id device,
                   cl_command_queue_properties properties = 0);

// An event that follows all that is on the queue. It is not flushed.
Event enqueue_marker(cl_command_queue queue);

// Holds the queue back until an event, whose own queue has been flushed.
void enqueue_wait(cl_command_queue queue, const Event& event);

// CL_COMPLETE, a positive state before that, or a negative error code.
cl_int state_of(const Event& event);

// The failure of a command that ended in this negative state.
hal::Failure fault(cl_int state);

// These two are clWaitForEvents, for an event whose queue is flushed, and clFinish. The thread
// sleeps even where the driver's own wait spins, as NVIDIA's does.
cl_int sleep_until(const Event& event);
cl_int finish(cl_command_queue queue);

// Throws if the command failed.
void wait_for(const Event& event);

// One of the CL_PROFILING_COMMAND_* times of a finished command.
std::int64_t time_of(const Event& event, cl_profiling_info which);

}  // namespace tenon::opencl
