// The stand-in's cuBLASLt. It multiplies plainly, by the manual's formula, and ends the process at
// what the manual forbids. It does round to TF32 where that is allowed, and it rounds twice where
// cuBLASLt 13.1 can on an H100: before it adds C, and before the bias if k may be split.
#include <cublasLt.h>

#include <bit>
#include <cstdlib>
#include <cstring>

#include "machine.hpp"
#include "tenon/hal/dtype.hpp"

namespace stand_in {
namespace {

namespace hal = tenon::hal;

struct Handle : Object {};

// Attributes by number, each of the size that the manual gives it.
struct Descriptor : Object {
  void set(int attribute, const void* value, std::size_t size) {
    demand(sizes.contains(attribute), "the stand-in does not know this attribute");
    demand(sizes[attribute] == size, "the attribute has another size");
    values[attribute] = 0;
    std::memcpy(&values[attribute], value, size);
  }

  std::map<int, std::size_t> sizes;
  std::map<int, std::int64_t> values;
};

struct Layout : Descriptor {
  std::int64_t batch() { return values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]; }

  cudaDataType type{};
  std::int64_t rows = 0, columns = 0, leading = 0;
};

struct Operation : Descriptor {
  cublasComputeType_t compute{};
};

struct Preference : Descriptor {};

// What the heuristics put into an algorithm.
struct Promise {
  std::int64_t alignments[4];  // of A, B, C and D
  std::uint64_t workspace_bytes;
  bool splits;
};

bool exited = false;

// The library's state, handles included, ends among the process's exit handlers.
void end_at_exit() {
  [[maybe_unused]] static const int registered = std::atexit([] {
    const std::lock_guard lock(machine().mutex);
    exited = true;
    std::erase_if(machine().objects, [](const auto& entry) {
      return dynamic_cast<const Handle*>(entry.second.get()) != nullptr ||
             dynamic_cast<const Descriptor*>(entry.second.get()) != nullptr;
    });
  });
}

cublasStatus_t enter_cublas(const char* symbol, Needs needs, const std::function<void()>& body) {
  const CUresult result = enter(symbol, needs, [&] {
    demand(!exited, "the library's state has been destroyed, since the process is exiting");
    body();
  });
  if (result == CUDA_SUCCESS) return CUBLAS_STATUS_SUCCESS;
  if (result == CUDA_ERROR_NOT_SUPPORTED) return CUBLAS_STATUS_NOT_SUPPORTED;
  return result == CUDA_ERROR_OUT_OF_MEMORY ? CUBLAS_STATUS_ALLOC_FAILED
                                            : CUBLAS_STATUS_EXECUTION_FAILED;
}

// A batch of column-major matrices, once the operation is applied.
class Matrices {
 public:
  Matrices(const void* first, Layout layout, std::int64_t operation = CUBLAS_OP_N)
      : rows(operation == CUBLAS_OP_N ? layout.rows : layout.columns),
        columns(operation == CUBLAS_OP_N ? layout.columns : layout.rows),
        type_(layout.type),
        size_(type_ == CUDA_R_32F ? 4 : 2),
        strides_{layout.values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET],
                 operation == CUBLAS_OP_N ? 1 : layout.leading,
                 operation == CUBLAS_OP_N ? layout.leading : 1},
        range_(reinterpret_cast<CUdeviceptr>(first),
               offset(layout.batch() - 1, rows - 1, columns - 1) + size_) {}

  // One matrix, row by row.
  std::vector<float> read(std::int64_t matrix, bool to_tf32 = false) const {
    std::vector<float> all(rows * columns);
    const std::byte* const data = range_.data();
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      std::uint32_t word = 0;
      std::memcpy(&word, data + offset(matrix, i / columns, i % columns), size_);
      all[i] = type_ == CUDA_R_16BF  ? hal::bf16_to_float(word)
               : type_ == CUDA_R_16F ? hal::f16_to_float(word)
                                     : std::bit_cast<float>(to_tf32 ? word & ~0x1fffU : word);
    }
    return all;
  }

  void write(std::int64_t matrix, std::int64_t row, std::int64_t column, float value) const {
    const std::uint32_t word = type_ == CUDA_R_16BF  ? hal::float_to_bf16(value)
                               : type_ == CUDA_R_16F ? hal::float_to_f16(value)
                                                     : std::bit_cast<std::uint32_t>(value);
    std::memcpy(range_.data() + offset(matrix, row, column), &word, size_);
  }

  float rounded(float value) const {
    return type_ == CUDA_R_16BF  ? hal::bf16_to_float(hal::float_to_bf16(value))
           : type_ == CUDA_R_16F ? hal::f16_to_float(hal::float_to_f16(value))
                                 : value;
  }

  std::int64_t rows, columns;

 private:
  std::int64_t offset(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return (matrix * strides_[0] + row * strides_[1] + column * strides_[2]) * size_;
  }

  cudaDataType type_;
  std::int64_t size_;
  std::int64_t strides_[3];
  Range range_;
};

// The manual's table of types, and its rules for batches.
void check_types(const Operation& operation, Layout& a, Layout& b, Layout& c, Layout& d) {
  demand(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F),
         "cuBLASLt has no product of these types");
  demand(operation.compute == CUBLAS_COMPUTE_32F ||
             (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F),
         "the compute type does not go with the matrices' types");
  demand(
      d.batch() > 0 && a.batch() == d.batch() && b.batch() == d.batch() && c.batch() == d.batch(),
      "the batch counts differ");
  demand(d.batch() == 1 || d.values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET] != 0,
         "the matrices of the result overlap");
}

struct Product {
  void operator()() const {
    std::memset(workspace.data(), 0xff, 4096);
    for (std::int64_t matrix = 0; matrix < batch; ++matrix) {
      const std::vector<float> left = a.read(matrix, tf32), right = b.read(matrix, tf32);
      const std::vector<float> old = beta != 0 ? c.read(matrix) : std::vector<float>();
      const std::vector<float> biases = bias ? bias->read(0) : std::vector<float>(d.rows);
      for (std::int64_t row = 0; row < d.rows; ++row) {
        std::vector<float> sums(d.columns);
        for (std::int64_t k = 0; k < a.columns; ++k) {
          const float factor = left[row * a.columns + k];
          for (std::int64_t j = 0; j < d.columns; ++j) sums[j] += factor * right[k * d.columns + j];
        }
        for (std::int64_t j = 0; j < d.columns; ++j) {
          const float kept = beta != 0 ? beta * old[row * d.columns + j] : 0;
          const float sum = beta != 0 || splits ? d.rounded(alpha * sums[j]) : alpha * sums[j];
          d.write(matrix, row, j, sum + kept + biases[row]);
        }
      }
    }
  }

  Matrices a, b, c, d;
  std::optional<Matrices> bias;
  Range workspace;
  std::int64_t batch;
  float alpha, beta;
  bool tf32, splits;
};

template <typename Type, typename Opaque>
cublasStatus_t create(const char* symbol, Opaque** handle, const Type& made) {
  return enter_cublas(symbol, Needs::context,
                      [&] { *handle = static_cast<Opaque*>(add(std::make_shared<Type>(made))); });
}

template <typename Type>
cublasStatus_t set(const char* symbol, const void* handle, int attribute, const void* value,
                   size_t size) {
  return enter_cublas(symbol, Needs::context,
                      [&] { find<Type>(handle)->set(attribute, value, size); });
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

size_t cublasLtGetVersion() { return CUBLAS_VER_MAJOR * size_t{10000}; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  end_at_exit();
  if (machine().cublas == Cublas::cannot_start) return CUBLAS_STATUS_NOT_INITIALIZED;
  return enter_cublas(__func__, Needs::no_capture, [&] {
    *handle = static_cast<cublasLtHandle_t>(add(std::make_shared<Handle>()));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return enter_cublas(__func__, Needs::no_capture, [&] { destroy<Handle>(handle); });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  Layout layout;
  layout.type = type;
  layout.rows = static_cast<std::int64_t>(rows);
  layout.columns = static_cast<std::int64_t>(columns);
  layout.leading = leading;
  layout.sizes = {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4},
                  {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8}};
  layout.values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1;
  demand(rows > 0 && columns > 0 && leading >= layout.rows, "the layout's sizes are out of range");
  return create(__func__, handle, layout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  demand(scale == CUDA_R_32F, "the stand-in has only scales of f32");
  Operation operation;
  operation.compute = compute;
  operation.sizes = {{CUBLASLT_MATMUL_DESC_TRANSA, 4},
                     {CUBLASLT_MATMUL_DESC_TRANSB, 4},
                     {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
                     {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8}};
  return create(__func__, handle, operation);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  Preference preference;
  preference.sizes = {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
                      {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4}};
  preference.values[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] = CUBLASLT_REDUCTION_SCHEME_MASK;
  for (int i = 0; i < 4; ++i) {
    preference.sizes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = 4;
    preference.values[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i] = 256;
  }
  return create(__func__, handle, preference);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t size) {
  return set<Layout>(__func__, handle, attribute, value, size);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t size) {
  return set<Operation>(__func__, handle, attribute, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t size) {
  return set<Preference>(__func__, handle, attribute, value, size);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return enter_cublas(__func__, Needs::context, [&] { destroy<Layout>(handle); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return enter_cublas(__func__, Needs::context, [&] { destroy<Operation>(handle); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return enter_cublas(__func__, Needs::context, [&] { destroy<Preference>(handle); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  return enter_cublas(__func__, Needs::context, [&] {
    find<Handle>(handle);
    check_types(*find<Operation>(operation), *find<Layout>(a), *find<Layout>(b), *find<Layout>(c),
                *find<Layout>(d));
    auto& wishes = find<Preference>(preference)->values;
    demand(wanted > 0, "no algorithm is asked for");
    demand((wishes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
            ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
           "an algorithm might add its parts in the result's type");
    if (machine().cublas == Cublas::declines) throw CUDA_ERROR_NOT_SUPPORTED;
    Promise promise{{},
                    static_cast<std::uint64_t>(wishes[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES]),
                    wishes[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] != 0};
    for (int i = 0; i < 4; ++i) {
      promise.alignments[i] = wishes[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i];
    }
    results[0] = {.workspaceSize = promise.workspace_bytes};
    std::memcpy(&results[0].algo, &promise, sizeof promise);
    *count = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return enter_cublas(__func__, Needs::context, [&] {
    find<Handle>(handle);
    Operation& operation = *find<Operation>(description);
    Layout& result = *find<Layout>(d_layout);
    check_types(operation, *find<Layout>(a_layout), *find<Layout>(b_layout),
                *find<Layout>(c_layout), result);
    Promise promise{};
    std::memcpy(&promise, algorithm, sizeof promise);
    const std::int64_t* alignment = promise.alignments;
    for (const void* first : {a, b, c, static_cast<const void*>(d)}) {
      demand(reinterpret_cast<std::intptr_t>(first) % *alignment++ == 0,
             "a matrix is less aligned than the heuristics were told");
    }
    demand(reinterpret_cast<CUdeviceptr>(workspace) % 256 == 0 &&
               workspace_bytes >= promise.workspace_bytes,
           "the workspace is too small, or not aligned to 256 bytes");
    demand(c != d || c_layout == d_layout, "work in place needs one layout for C and D");
    Product product{{a, *find<Layout>(a_layout), operation.values[CUBLASLT_MATMUL_DESC_TRANSA]},
                    {b, *find<Layout>(b_layout), operation.values[CUBLASLT_MATMUL_DESC_TRANSB]},
                    {c, *find<Layout>(c_layout)},
                    {d, result},
                    {},
                    {reinterpret_cast<CUdeviceptr>(workspace), workspace_bytes},
                    result.batch(),
                    *static_cast<const float*>(alpha),
                    *static_cast<const float*>(beta),
                    operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32,
                    promise.splits};
    demand(product.a.rows == result.rows && product.b.columns == result.columns &&
               product.a.columns == product.b.rows,
           "the matrices' sizes do not agree");
    if (operation.values[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS) {
      Layout column = result;
      column.columns = column.values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT] = 1;
      product.bias.emplace(
          reinterpret_cast<const void*>(operation.values[CUBLASLT_MATMUL_DESC_BIAS_POINTER]),
          column);
    }
    submit(find<Stream>(stream), product);
    if (machine().cublas == Cublas::fails) throw CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  });
}
