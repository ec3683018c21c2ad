// The part of CUDA C++ that the kernels use, for the host's compiler. The stand-in for NVRTC puts
// this before a kernel's text, and STAND_IN_EXPORT after it. It includes nothing, to compile fast.
#pragma once

// NOLINTBEGIN: these are CUDA's names.

// What the stand-in driver and a compiled kernel share.
struct StandInKernel {
  void (*call)(void* const* arguments);
  const unsigned* sizes;  // of the arguments, with 0 for a pointer
  unsigned count;
  unsigned max_threads;
  char* shared_begin;
  char* shared_end;
  // Set by the driver.
  struct {
    unsigned x;
  } thread, block;
  void (*barrier)();
  unsigned (*shuffle)(unsigned mask, unsigned word, unsigned apart);
};

#ifdef __CUDACC__

extern "C" StandInKernel stand_in_kernel;
extern "C" [[gnu::weak, gnu::visibility("hidden")]] char __start_stand_in_shared[],
    __stop_stand_in_shared[];

#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, blocks)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("stand_in_shared")))
#define threadIdx stand_in_kernel.thread
#define blockIdx stand_in_kernel.block
#define __syncthreads stand_in_kernel.barrier
#define __shfl_xor_sync stand_in_kernel.shuffle
#define __float_as_uint(real) __builtin_bit_cast(unsigned, float(real))
#define __uint_as_float(word) __builtin_bit_cast(float, unsigned(word))
#define __double_as_longlong(real) __builtin_bit_cast(long long, double(real))
#define __longlong_as_double(word) __builtin_bit_cast(double, (long long)(word))
#define isnan __builtin_isnan
#define isfinite __builtin_isfinite

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

static inline void __stwb(uint4* place, uint4 words) { *place = words; }
static inline unsigned atomicCAS(unsigned* place, unsigned expected, unsigned word) {
  return __sync_val_compare_and_swap(place, expected, word);
}
extern "C" float __nv_half2float(unsigned short word);
extern "C" unsigned short __nv_float2half_rn(float real);

#define UNARY(name)                                                    \
  static inline float name(float a) { return __builtin_##name##f(a); } \
  static inline double name(double a) { return __builtin_##name(a); }
#define BINARY(name)                                                               \
  static inline float name(float a, float b) { return __builtin_##name##f(a, b); } \
  static inline double name(double a, double b) { return __builtin_##name(a, b); }
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(exp2)
UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh)
UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)
static inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(copysign)
static inline float rsqrt(float a) { return 1 / sqrt(a); }
// clang-format on
static inline double rsqrt(double a) { return 1 / sqrt(a); }
static inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
static inline unsigned long min(unsigned long a, unsigned long b) { return a < b ? a : b; }
static inline unsigned long max(unsigned long a, unsigned long b) { return a > b ? a : b; }

// Votes, and what kernels/tensor_cores.h gives on a GPU. These are in tensor_cores.cpp.
extern "C" {
int __any_sync(unsigned mask, int condition);
int __syncthreads_or(int condition);
void multiply_matrices(float* sums, const unsigned* a, const unsigned* b, bool is_f16);
void load_matrices(unsigned* four, const unsigned* row);
void load_transposes(unsigned* four, const unsigned* row);
void start_copy(unsigned* target, const unsigned char* source);
void await_copies();
unsigned rounded_pair(float low, float high, bool is_f16);
}
static inline float quick_exp(float a) { return exp(a); }

// Kernels of one name must not share these.
namespace {

template <typename Argument>
constexpr unsigned stand_in_size = sizeof(Argument);
template <typename Pointee>
constexpr unsigned stand_in_size<Pointee*> = 0;

template <auto kernel>
struct StandInExport;
template <typename... Arguments, void (*kernel)(Arguments...)>
struct StandInExport<kernel> {
  template <typename... Places>
  static void call(void* const* next, Places... places) {
    if constexpr (sizeof...(Places) < sizeof...(Arguments)) {
      call(next + 1, places..., *next);
    } else {
      kernel(*static_cast<Arguments*>(places)...);
    }
  }
  static constexpr unsigned sizes[]{stand_in_size<Arguments>...};
  static constexpr unsigned count = sizeof...(Arguments);
};

}  // namespace

#define STAND_IN_EXPORT                                                                  \
  StandInKernel stand_in_kernel{StandInExport<NAME>::call<>, StandInExport<NAME>::sizes, \
                                StandInExport<NAME>::count,  GROUP,                      \
                                __start_stand_in_shared,     __stop_stand_in_shared};

#endif

// NOLINTEND
