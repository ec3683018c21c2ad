// cuBLASLt is column-major, so it sees each matrix transposed, and is asked for out^T = b^T a^T.
// Its bias then runs along our n.
#include "blas.hpp"

#include <cublasLt.h>

#include <atomic>
#include <climits>
#include <cstdlib>

#include "device.hpp"
#include "libraries.hpp"

namespace tenon::cuda {
namespace {

#define TENON_CUBLAS_FUNCTIONS(X)         \
  X(cublasLtGetVersion)                   \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatrixLayoutSetAttribute)     \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmul)

struct Library {
  TENON_CUBLAS_FUNCTIONS(TENON_DECLARE_FUNCTION)
};

const Library& api() {
  static const Library loaded = [] {
    void* const library = open_library("cublasLt", "nvidia-cublas").handle;
    Library functions;
    TENON_CUBLAS_FUNCTIONS(TENON_BIND_FUNCTION)
    return functions;
  }();
  return loaded;
}

// The library is loaded late, so at exit its state is destroyed early: before a device that a
// static variable holds. This is set just before that.
std::atomic<bool> exiting = false;

// Some versions fail to launch a larger batch, which is one axis of their grid.
constexpr std::int64_t most_matrices = 65535;
constexpr std::size_t most_choices = 4096;
// Several times what a new handle takes.
constexpr std::size_t ample_memory = 256 << 20;

// False if the call declined.
bool accepted(cublasStatus_t result, const char* call) {
  if (result == CUBLAS_STATUS_SUCCESS) return true;
  if (result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE ||
      result == CUBLAS_STATUS_ARCH_MISMATCH) {
    return false;
  }
  throw hal::Failure(result == CUBLAS_STATUS_ALLOC_FAILED ? TENON_OUT_OF_MEMORY : TENON_IO_ERROR,
                     std::string(call) + " failed with status " + std::to_string(result), result);
}

#define TENON_CUBLAS(name, ...) accepted(api().name(__VA_ARGS__), #name)

// Owns a descriptor, which `destroy` names the function for.
template <typename Handle, auto destroy>
struct Descriptor {
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (handle != nullptr && !exiting) (api().*destroy)(handle);
  }

  Handle handle = nullptr;
};
using Layout = Descriptor<cublasLtMatrixLayout_t, &Library::cublasLtMatrixLayoutDestroy>;
using Operation = Descriptor<cublasLtMatmulDesc_t, &Library::cublasLtMatmulDescDestroy>;
using Wishes = Descriptor<cublasLtMatmulPreference_t, &Library::cublasLtMatmulPreferenceDestroy>;

std::size_t free_memory() {
  std::size_t free = 0, total = 0;
  TENON_CUDA(cuMemGetInfo, &free, &total);
  return free;
}

CUdeviceptr address_of(const gpu::Address& address) {
  return address.buffer == nullptr ? 0 : address.buffer->pointer + address.offset;
}

void* pointer_to(const gpu::Address& address) {
  return reinterpret_cast<void*>(address_of(address));
}

// The heuristics never see the pointers. Tensor cores need no more than 16 bytes.
std::uint32_t alignment_of(const gpu::Gemm& gemm) {
  CUdeviceptr bits = 16;
  for (const gpu::Address& each : {gemm.a.first, gemm.b.first, gemm.out.first, gemm.bias}) {
    bits |= address_of(each);
  }
  return 1U << std::countr_zero(bits);
}

// `rows` and `columns` are those of the operand, whether or not it is stored transposed.
bool describe(Layout& layout, const gpu::Matrices& matrices, std::int64_t batch, std::int64_t rows,
              std::int64_t columns) {
  if (matrices.transposed) std::swap(rows, columns);
  const cudaDataType type = matrices.dtype == TENON_BF16  ? CUDA_R_16BF
                            : matrices.dtype == TENON_F16 ? CUDA_R_16F
                                                          : CUDA_R_32F;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    return TENON_CUBLAS(cublasLtMatrixLayoutSetAttribute, layout.handle, name, &value,
                        sizeof value);
  };
  return TENON_CUBLAS(cublasLtMatrixLayoutCreate, &layout.handle, type, columns, rows,
                      matrices.row_stride) &&
         set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch)) &&
         set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.batch_stride);
}

}  // namespace

class Blas::Choice {
 public:
  Choice(cublasLtHandle_t handle, const gpu::Gemm& gemm)
      : found_(describe(first_, gemm.b, gemm.batch, gemm.k, gemm.n) &&
               describe(second_, gemm.a, gemm.batch, gemm.m, gemm.k) &&
               describe(out_, gemm.out, gemm.batch, gemm.m, gemm.n) && describe_operation(gemm) &&
               choose(handle, gemm)) {}

  bool run(cublasLtHandle_t handle, const gpu::Gemm& gemm, CUstream stream) {
    const float alpha = 1, beta = gemm.accumulate ? 1 : 0;
    void* const out = pointer_to(gemm.out.first);
    return found_ && set_bias(gemm) &&
           TENON_CUBLAS(cublasLtMatmul, handle, operation_.handle, &alpha, pointer_to(gemm.b.first),
                        first_.handle, pointer_to(gemm.a.first), second_.handle, &beta, out,
                        out_.handle, out, out_.handle, &best_.algo, pointer_to(gemm.workspace),
                        abilities.workspace_bytes, stream);
  }

 private:
  bool set(cublasLtMatmulDescAttributes_t name, auto value) {
    return TENON_CUBLAS(cublasLtMatmulDescSetAttribute, operation_.handle, name, &value,
                        sizeof value);
  }

  bool set_bias(const gpu::Gemm& gemm) {
    return gemm.bias.buffer == nullptr ||
           set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, address_of(gemm.bias));
  }

  bool describe_operation(const gpu::Gemm& gemm) {
    const bool rounds = gemm.allows_tf32 && gemm.a.dtype == TENON_F32;
    return TENON_CUBLAS(cublasLtMatmulDescCreate, &operation_.handle,
                        rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           set(CUBLASLT_MATMUL_DESC_EPILOGUE,
               gemm.bias.buffer != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT) &&
           set_bias(gemm);
  }

  bool choose(cublasLtHandle_t handle, const gpu::Gemm& gemm) {
    Wishes wishes;
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return TENON_CUBLAS(cublasLtMatmulPreferenceSetAttribute, wishes.handle, name, &value,
                          sizeof value);
    };
    const std::uint32_t alignment = alignment_of(gemm);
    // If k is split, its parts are added in f32 and in a fixed order. Some algorithms then round
    // the sum to 16 bits before they add the bias.
    const std::uint32_t splits = gemm.bias.buffer != nullptr && gemm.out.dtype != TENON_F32
                                     ? CUBLASLT_REDUCTION_SCHEME_NONE
                                     : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    int count = 0;
    return TENON_CUBLAS(cublasLtMatmulPreferenceCreate, &wishes.handle) &&
           wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, abilities.workspace_bytes) &&
           wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, splits) &&
           wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment) &&
           wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment) &&
           wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment) &&
           wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment) &&
           TENON_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle, operation_.handle, first_.handle,
                        second_.handle, out_.handle, out_.handle, wishes.handle, 1, &best_,
                        &count) &&
           count > 0;
  }

  Operation operation_;
  Layout first_, second_, out_;
  cublasLtMatmulHeuristicResult_t best_{};
  bool found_;
};

std::string Blas::version() {
  const std::size_t number = api().cublasLtGetVersion();
  return std::to_string(number / 10000) + '.' + std::to_string(number / 100 % 100) + '.' +
         std::to_string(number % 100);
}

Blas::Blas() {
  const cublasStatus_t result = api().cublasLtCreate(&handle_);
  // This stands for any failure of the CUDA runtime's start, a lack of memory included.
  if (result == CUBLAS_STATUS_NOT_INITIALIZED && free_memory() < ample_memory) {
    throw hal::Failure(TENON_OUT_OF_MEMORY, "cublasLtCreate failed on a nearly full device",
                       result);
  }
  if (!accepted(result, "cublasLtCreate")) {
    throw hal::Failure(TENON_UNSUPPORTED, "it does not support this GPU", result);
  }
  [[maybe_unused]] static const int registered = std::atexit([] { exiting = true; });
}

Blas::~Blas() {
  if (!exiting) api().cublasLtDestroy(handle_);
}

bool Blas::gemm(const gpu::Gemm& gemm, CUstream stream) {
  const auto& [batch, m, n, k, a, b, out, bias, accumulate, allows_tf32, workspace] = gemm;
  if (batch > most_matrices ||
      std::max({m, n, k, a.row_stride, b.row_stride, out.row_stride}) > INT_MAX ||
      address_of(workspace) % 256 != 0) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  if (choices_.size() >= most_choices) choices_.clear();
  std::unique_ptr<Choice>& choice =
      choices_[{batch, m, n, k, a.dtype, a.row_stride, a.batch_stride, a.transposed, b.row_stride,
                b.batch_stride, b.transposed, out.dtype, out.row_stride, out.batch_stride,
                bias.buffer != nullptr, allows_tf32, alignment_of(gemm)}];
  if (!choice) choice = std::make_unique<Choice>(handle_, gemm);
  return choice->run(handle_, gemm, stream);
}

}  // namespace tenon::cuda
