#include "driver.hpp"

#include <dlfcn.h>

#include "tenon/hal/descriptor.hpp"

namespace tenon::cuda {
namespace {

Driver functions;

void load() {
  hal::reserve_standard_descriptors();  // the driver keeps files open
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw hal::Failure(TENON_UNSUPPORTED, std::string("no NVIDIA driver: ") + dlerror());
  }
  // The version comes first, since it explains any symbol that is missing.
  TENON_BIND_FUNCTION(cuDriverGetVersion)
  if (const CUresult result = functions.cuDriverGetVersion(&functions.version)) {
    throw hal::Failure(TENON_UNSUPPORTED, "libcuda.so.1 is a stub, or a broken driver", result);
  }
  if (functions.version / 1000 < CUDA_VERSION / 1000) {
    throw hal::Failure(TENON_UNSUPPORTED,
                       "the NVIDIA driver supports CUDA " + version_text(functions.version) +
                           ", and the plugin was built with " + version_text(CUDA_VERSION) +
                           "; update the driver, or build with an older toolkit");
  }
  TENON_CUDA_FUNCTIONS(TENON_BIND_FUNCTION)
  if (const CUresult result = functions.cuInit(0)) {
    const tenon_status status = status_of(result);
    const bool may_pass = status == TENON_OUT_OF_MEMORY || status == TENON_BUSY;
    fail(result, "cuInit", may_pass ? status : TENON_UNSUPPORTED);
  }
}

}  // namespace

const Driver& driver = functions;

void start_driver() { [[maybe_unused]] static const bool started = (load(), true); }

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw hal::Failure(TENON_UNSUPPORTED, dlerror());
  return symbol;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

tenon_status status_of(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS:
      return TENON_OK;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return TENON_OUT_OF_MEMORY;
    case CUDA_ERROR_NOT_READY:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_MPS_SERVER_NOT_READY:
    case CUDA_ERROR_MPS_MAX_CLIENTS_REACHED:
    case CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED:
      return TENON_BUSY;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
      return TENON_UNSUPPORTED;
    // After any of these, the context is of no more use to the process.
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_UNKNOWN:
      return TENON_DEVICE_LOST;
    default:
      // By number, since older toolkits lack the names: a contained fault, a tensor memory leak,
      // and an MPS client that was ended.
      for (const int sticky : {226, 721, 810}) {
        if (static_cast<int>(result) == sticky) return TENON_DEVICE_LOST;
      }
      return TENON_INVALID_ARGUMENT;
  }
}

void fail(CUresult result, const char* call, tenon_status status) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &meaning);
  std::string text = std::string(call) + " failed with ";
  text += name != nullptr ? name : "error " + std::to_string(result);
  if (meaning != nullptr) text.append(": ").append(meaning);
  throw hal::Failure(status, text, result);
}

}  // namespace tenon::cuda
