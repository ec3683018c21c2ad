// The stand-in's shared rules, and its devices and contexts.
#include "machine.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace stand_in {
namespace {

thread_local const char* current_call = "work on the device";
thread_local std::vector<Context*> context_stack;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::condition_variable& work_arrived() {
  static auto* const condition = new std::condition_variable;
  return *condition;
}

// Work that no one waits for runs a little later.
[[noreturn]] void run_leftovers() {
  std::unique_lock lock(machine().mutex);
  for (;;) {
    work_arrived().wait(lock, [] { return !machine().busy_streams.empty(); });
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    lock.lock();
    run_everything();
  }
}

// The rule that cuThreadExchangeStreamCaptureMode describes.
bool capture_forbids_unsafe_calls() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  return std::ranges::any_of(machine().objects, [](const auto& entry) {
    const auto* stream = dynamic_cast<const Stream*>(entry.second.get());
    if (stream == nullptr || !stream->capture) return false;
    if (stream->capturing_thread == std::this_thread::get_id()) {
      return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

int device_count() { return setting("STAND_IN_DEVICES", 2); }

void check_device(CUdevice device) {
  demand(device >= 0 && device < device_count(), "there is no such device");
}

}  // namespace

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

void demand(bool kept, const char* rule) {
  if (kept) return;
  std::fprintf(stderr, "stand-in driver: %s: %s\n", current_call, rule);
  std::abort();
}

Machine& machine() {
  static auto* const only = new Machine;
  return *only;
}

CUresult enter(const char* symbol, Needs needs, const std::function<void()>& body) {
  const std::lock_guard lock(machine().mutex);
  current_call = symbol;
  ++machine().calls[symbol];
  demand(needs == Needs::nothing || machine().initialised, "cuInit has not been called");
  if (needs >= Needs::context && current().fault != CUDA_SUCCESS) return current().fault;
  demand(needs != Needs::no_capture || !capture_forbids_unsafe_calls(),
         "this call is not allowed during a capture");
  try {
    body();
  } catch (const CUresult result) {
    return result;
  }
  return needs >= Needs::context ? current().fault : CUDA_SUCCESS;
}

Context& current() {
  demand(!context_stack.empty(), "no context is current");
  demand(context_stack.back()->references > 0, "the current context is released");
  return *context_stack.back();
}

void count_creation() {
  int& left = machine().creations_until_failure;
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): the operands are sequenced
  if (left > 0 && --left == 0) throw CUDA_ERROR_OUT_OF_MEMORY;
}

void* add(std::shared_ptr<Object> object) {
  count_creation();
  object->context = &current();
  void* handle = reinterpret_cast<void*>(machine().last_handle += 16);
  machine().objects[handle] = std::move(object);
  return handle;
}

void submit(const std::shared_ptr<Stream>& stream, Work work) {
  if (stream->capture) return stream->capture->push_back(std::move(work));
  stream->queue.push_back(std::move(work));
  ++stream->queued;
  std::erase(machine().busy_streams, stream);
  machine().busy_streams.push_back(stream);
  work_arrived().notify_one();
}

void run_to(const Point& point) {
  while (point.stream && point.stream->finished < point.count) {
    const Work work = std::move(point.stream->queue.front());
    point.stream->queue.pop_front();
    if (point.stream->context->fault == CUDA_SUCCESS) work();
    ++point.stream->finished;
  }
}

void synchronise(const Point& point) {
  run_to(point);
  if (point.stream) point.stream->synchronised = std::max(point.stream->synchronised, point.count);
}

// The stream that was used last goes first, which shows up a missing wait.
void run_everything() {
  for (auto& streams = machine().busy_streams; !streams.empty(); streams.pop_back()) {
    run_to({streams.back(), streams.back()->queued});
  }
}

int calls(const std::string& symbol) {
  const std::lock_guard lock(machine().mutex);
  return machine().calls[symbol];
}

int whole_device_waits() {
  const std::lock_guard lock(machine().mutex);
  return machine().whole_device_waits;
}

int fail_creation(int nth) {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().creations_until_failure, nth);
}

void set_compute_capability(int capability) { machine().compute_capability = capability; }
void set_cublas(Cublas behaviour) { machine().cublas = behaviour; }

void hold_time(bool held) {
  const std::lock_guard lock(machine().mutex);
  machine().time_is_held = held;
}

void skip_time(std::chrono::nanoseconds time) {
  const std::lock_guard lock(machine().mutex);
  machine().skipped_time += time;
}

int live_contexts() {
  const std::lock_guard lock(machine().mutex);
  return static_cast<int>(std::ranges::count_if(
      machine().contexts, [](const auto& entry) { return entry.second.references > 0; }));
}

std::vector<std::string> take_launches() {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().launches, {});
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuDriverGetVersion(int* version) {
  *version = setting("STAND_IN_VERSION", CUDA_VERSION);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = nullptr;
  if (error == CUDA_ERROR_NO_DEVICE) *name = "CUDA_ERROR_NO_DEVICE";
  if (error == CUDA_ERROR_ILLEGAL_ADDRESS) *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
  return *name == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "an error of the stand-in driver";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  return enter(__func__, Needs::nothing, [&] {
    demand(flags == 0, "the flags must be 0");
    if (device_count() == 0) throw CUDA_ERROR_NO_DEVICE;
    count_creation();
    if (!std::exchange(machine().initialised, true)) std::thread(run_leftovers).detach();
  });
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::initialisation, [&] { *count = device_count(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter(__func__, Needs::initialisation, [&] { check_device(*device = ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return enter(__func__, Needs::initialisation, [&] {
    check_device(device);
    std::snprintf(name, length, "Stand-in driver (no GPU)");
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return enter(__func__, Needs::initialisation, [&] {
    check_device(device);
    const std::map<CUdevice_attribute, int> known{
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, machine().compute_capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, machine().compute_capability % 10},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, setting("STAND_IN_POOLS", 1)}};
    demand(known.contains(attribute), "the stand-in does not know this attribute");
    *value = known.at(attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return enter(__func__, Needs::initialisation, [&] {
    check_device(device);
    *bytes = device_memory;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return enter(__func__, Needs::initialisation, [&] {
    check_device(device);
    count_creation();
    Context& context = machine().contexts[device];
    context.device = device;
    if (!context.default_stream) context.default_stream = std::make_shared<Stream>();
    context.default_stream->context = &context;
    ++context.references;
    *handle = reinterpret_cast<CUcontext>(&context);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return enter(__func__, Needs::initialisation, [&] {
    Context& context = machine().contexts[device];
    demand(context.references > 0, "the context is not retained");
    if (--context.references > 0 || context.fault != CUDA_SUCCESS) return;
    // The real driver frees these now, but keeps them if anyone else holds the context.
    demand(
        std::ranges::none_of(machine().objects,
                             [&](const auto& entry) { return entry.second->context == &context; }),
        "a handle has leaked");
    demand(!has_allocations(context), "memory has leaked");
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return enter(__func__, Needs::initialisation, [&] {
    auto* context = reinterpret_cast<Context*>(handle);
    demand(std::ranges::any_of(machine().contexts,
                               [&](const auto& entry) { return &entry.second == context; }) &&
               context->references > 0,
           "this is no live context");
    context_stack.push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return enter(__func__, Needs::initialisation, [&] {
    demand(!context_stack.empty(), "no context is current");
    if (handle != nullptr) *handle = reinterpret_cast<CUcontext>(context_stack.back());
    context_stack.pop_back();
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  *handle = context_stack.empty() ? nullptr : reinterpret_cast<CUcontext>(context_stack.back());
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return enter(__func__, Needs::context, [&] { *device = current().device; });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}
