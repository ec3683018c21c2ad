#include "blas.hpp"

#include <cublas_v2.h>
#include <dlfcn.h>

#include <atomic>
#include <climits>
#include <cstdlib>

#include "device.hpp"

namespace tenon::cuda {
namespace {

#define TENON_CUBLAS_FUNCTIONS(X) \
  X(cublasCreate)                 \
  X(cublasDestroy)                \
  X(cublasSetStream)              \
  X(cublasSetWorkspace)           \
  X(cublasSgemmStridedBatched)

struct Library {
  TENON_CUBLAS_FUNCTIONS(TENON_DECLARE_FUNCTION)
};

Library load() {
  const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  // The toolkit's usual place is often not on the loader's path.
  const std::string reason = library == nullptr ? dlerror() : "";
  if (library == nullptr) {
    library = dlopen(("/usr/local/cuda/lib64/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (library == nullptr) throw hal::Failure(TENON_UNSUPPORTED, reason);
  Library functions;
  TENON_CUBLAS_FUNCTIONS(TENON_BIND_FUNCTION)
  return functions;
}

const Library& cublas() {
  static const Library library = load();
  return library;
}

// cuBLAS is loaded late, so at exit its state is destroyed early: before a device that a static
// variable holds. This is set just before that.
std::atomic<bool> exiting = false;

void check(cublasStatus_t result, const char* call) {
  if (result == CUBLAS_STATUS_SUCCESS) return;
  throw hal::Failure(result == CUBLAS_STATUS_ALLOC_FAILED ? TENON_OUT_OF_MEMORY : TENON_IO_ERROR,
                     std::string(call) + " failed with status " + std::to_string(result), result);
}

// Several times what a new handle takes.
constexpr std::size_t ample_memory = 256 << 20;

std::size_t free_memory() {
  std::size_t free = 0;
  std::size_t total = 0;
  cuda::check(driver.cuMemGetInfo(&free, &total), "cuMemGetInfo");
  return free;
}

float* first_element(const gpu::Matrices& matrices) {
  return reinterpret_cast<float*>(matrices.buffer->pointer + matrices.offset * sizeof(float));
}

cublasOperation_t operation(const gpu::Matrices& matrices) {
  return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

std::unique_ptr<Blas> Blas::create() {
  // A new handle multiplies in full f32: TF32 is used only when asked for.
  cublasHandle_t handle = nullptr;
  const cublasStatus_t result = cublas().cublasCreate(&handle);
  // cuBLAS gives this for any failure of the CUDA runtime's start, a lack of memory included.
  if (result == CUBLAS_STATUS_NOT_INITIALIZED && free_memory() < ample_memory) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "cublasCreate failed on a nearly full device", result);
  }
  check(result, "cublasCreate");
  [[maybe_unused]] static const int registered = std::atexit([] { exiting = true; });
  return std::make_unique<Blas>(handle);
}

Blas::~Blas() {
  if (!exiting) cublas().cublasDestroy(handle_);
}

bool Blas::gemm(const gpu::Gemm& gemm, CUstream stream, CUdeviceptr workspace) {
  if (std::max({gemm.batch, gemm.m, gemm.n, gemm.k, gemm.a.row_stride, gemm.b.row_stride,
                gemm.out.row_stride}) > INT_MAX) {
    return false;
  }
  const auto narrow = [](std::int64_t number) { return static_cast<int>(number); };
  const float alpha = 1;
  const float beta = gemm.accumulate ? 1 : 0;
  const std::lock_guard lock(mutex_);
  // Setting the stream resets the workspace, so it comes first.
  check(cublas().cublasSetStream(handle_, stream), "cublasSetStream");
  check(cublas().cublasSetWorkspace(handle_, reinterpret_cast<void*>(workspace), workspace_bytes),
        "cublasSetWorkspace");
  // cuBLAS is column-major, so it sees each matrix transposed, and is asked for out^T = b^T a^T.
  const cublasStatus_t result = cublas().cublasSgemmStridedBatched(
      handle_, operation(gemm.b), operation(gemm.a), narrow(gemm.n), narrow(gemm.m), narrow(gemm.k),
      &alpha, first_element(gemm.b), narrow(gemm.b.row_stride), gemm.b.batch_stride,
      first_element(gemm.a), narrow(gemm.a.row_stride), gemm.a.batch_stride, &beta,
      first_element(gemm.out), narrow(gemm.out.row_stride), gemm.out.batch_stride,
      narrow(gemm.batch));
  if (result == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(result, "cublasSgemmStridedBatched");
  return true;
}

}  // namespace tenon::cuda
