// NVIDIA's driver, opened at run time.
#pragma once

#include <cuda.h>

#include <string>

#include "tenon/hal/helper.hpp"

namespace tenon::cuda {

// cuda.h turns many of these names into versioned ones, such as cuMemAlloc_v2. That happens to the
// members of Driver and to the symbols looked up alike, so each prototype fits its symbol.
#define TENON_CUDA_FUNCTIONS(X)        \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetName)                   \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo)                      \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemHostAlloc)                    \
  X(cuMemFreeHost)                     \
  X(cuMemPoolCreate)                   \
  X(cuMemPoolDestroy)                  \
  X(cuMemPoolSetAttribute)             \
  X(cuMemPoolGetAttribute)             \
  X(cuMemPoolTrimTo)                   \
  X(cuMemAllocFromPoolAsync)           \
  X(cuMemFreeAsync)                    \
  X(cuMemcpyAsync)                     \
  X(cuPointerGetAttribute)             \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamGetCtx)                    \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture)                \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventQuery)                      \
  X(cuEventSynchronize)                \
  X(cuEventElapsedTime)                \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuModuleGetFunction)               \
  X(cuLaunchKernel)                    \
  X(cuLaunchKernelEx)                  \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphDestroy)                    \
  X(cuGraphExecDestroy)                \
  X(cuGraphLaunch)

// A member that points to the library's function of the same name, and the statement that sets it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator
#define TENON_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define TENON_TEXT_OF(symbol) #symbol
#define TENON_BIND_FUNCTION(name) bind(library, TENON_TEXT_OF(name), functions.name);

struct Driver {
  TENON_CUDA_FUNCTIONS(TENON_DECLARE_FUNCTION)
  int version = 0;  // such as 13000
};

// Filled in by `start_driver`.
extern const Driver& driver;

// Loads and initialises the driver, unless an earlier call has. Throws hal::Failure.
void start_driver();

// Throws TENON_UNSUPPORTED if the library lacks the symbol.
void* find_symbol(void* library, const char* name);

template <typename Function>
void bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(find_symbol(library, name));
}

// Such as "13.0" for 13000.
std::string version_text(int version);

tenon_status status_of(CUresult result);
[[noreturn]] void fail(CUresult result, const char* call, tenon_status status);

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) fail(result, call, status_of(result));
}

// Calls the driver, and throws hal::Failure if that fails.
#define TENON_CUDA(name, ...) ::tenon::cuda::check(::tenon::cuda::driver.name(__VA_ARGS__), #name)

// Makes a context current, and then puts back the thread's own. If the context is unusable, the
// calls made meanwhile say so.
class Current {
 public:
  explicit Current(CUcontext context) : pushed_(driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    if (pushed_) driver.cuCtxPopCurrent(&popped);
  }

 private:
  bool pushed_;
};

// The same, for calls that allocate, free, query or wait. While any thread captures a graph in the
// global mode, as PyTorch does, such a call would fail and spoil that capture, unless its own
// thread is in the relaxed mode.
class Relaxed {
 public:
  explicit Relaxed(CUcontext context)
      : current_(context),
        exchanged_(driver.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS) {}
  Relaxed(const Relaxed&) = delete;
  Relaxed& operator=(const Relaxed&) = delete;
  ~Relaxed() {
    if (exchanged_) driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }

 private:
  Current current_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool exchanged_;
};

}  // namespace tenon::cuda
