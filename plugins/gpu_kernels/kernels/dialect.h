// The words in which CUDA C++, OpenCL C 1.2 and Vulkan's GLSL differ. Everything else in this
// folder is written in what the three have in common: no pointers, enums, typedefs or C casts.
//
// Memory   is an address on the device, to which bytes can be added.
// Scratch  stands for the group's SCRATCH_WORDS shared words. It must be named `scratch`.
// Quad     is 16 bytes, as the words x, y, z and w.
// BARRIER  orders the group's use of Scratch, and MEMORY_BARRIER its use of Memory too.
// SHUFFLE  gives the word of the thread whose number differs by a power of two below SUBGROUP.

#if defined(VULKAN)

// The plugin supplies it.
#include <dialect.glsl>

#else

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef int i32;
typedef long i64;
typedef float f32;

#define AS(type, value) ((type)(value))
#define STRUCT(name)        \
  typedef struct name name; \
  struct name
#define UNROLL _Pragma("unroll")
#define SCRATCH(i) scratch[i]
#define LOAD(type, memory) (*(GLOBAL type*)(memory))
#define STORE_8(memory, word) (LOAD(u8, memory) = (u8)(word))
#define STORE_16(memory, word) (LOAD(u16, memory) = (u16)(word))
#define STORE_32(memory, word) (LOAD(u32, memory) = (word))
#define STORE_64(memory, word) (LOAD(u64, memory) = (word))
#define MEMORY_ARGUMENT(name) Memory name##_memory,
#define ARGUMENTS PARAMETERS(MEMORY_ARGUMENT, NO_NUMBER) const Parameters p

#if defined(__CUDACC__)

typedef double f64;
typedef u8* Memory;
typedef u32* Scratch;
typedef uint4 Quad;

#define GLOBAL
#define ROLLED _Pragma("unroll 1")
#define DEVICE static __device__ __forceinline__
#define MEMORY_NAME(name) name##_memory,
#define ENTRY                                                                            \
  DEVICE void run(ARGUMENTS);                                                            \
  extern "C" __global__ __launch_bounds__(GROUP, RESIDENT_GROUPS) void NAME(ARGUMENTS) { \
    await_earlier_kernels();                                                             \
    run(PARAMETERS(MEMORY_NAME, NO_NUMBER) p);                                           \
  }                                                                                      \
  DEVICE void run(ARGUMENTS)
#define THREAD threadIdx.x
#define GROUP_NUMBER blockIdx.x
#define BARRIER() __syncthreads()
#define MEMORY_BARRIER() __syncthreads()
#define SUBGROUP 32
#define SHUFFLE(word, apart) __shfl_xor_sync(0xffffffffu, word, apart)
#define DECLARE_SCRATCH __shared__ __align__(16) u32 scratch[SCRATCH_WORDS]
#define ADDRESS(memory) ((u64)(memory))
// A plain store may be taken apart into words.
#define STORE_QUAD(memory, words) __stwb((Quad*)(memory), words)
#define SWAP_IF_ZERO(memory, word) atomicCAS((u32*)(memory), 0u, word)
#define WORD_OF_F32(real) __float_as_uint(real)
#define F32_OF_WORD(word) __uint_as_float(word)
#define WORD_OF_F64(real) ((u64)__double_as_longlong(real))
#define F64_OF_WORD(word) __longlong_as_double((i64)(word))
#define INFINITY F32_OF_WORD(0x7f800000u)
#define NAN F32_OF_WORD(0x7fc00000u)

// From compute capability 9.0 on, a kernel may start while the one before it still runs.
DEVICE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// NVRTC links these from its own library, so no header is needed.
extern "C" __device__ float __nv_half2float(u16 word);
extern "C" __device__ u16 __nv_float2half_rn(float real);
DEVICE f32 f16_widened(u32 word) { return __nv_half2float((u16)word); }
DEVICE u32 f16_rounded(f32 real) { return __nv_float2half_rn(real); }

#else

#pragma OPENCL FP_CONTRACT OFF
#if USES_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

typedef __global u8* Memory;
typedef __local u32* Scratch;
typedef uint4 Quad;

#define GLOBAL __global
// With PoCL 3.1, a function that takes local memory crashes unless it is inlined.
#define DEVICE static inline __attribute__((always_inline))
#define ENTRY __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void NAME(ARGUMENTS)
#define THREAD ((u32)get_local_id(0))
#define GROUP_NUMBER ((u32)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define MEMORY_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define DECLARE_SCRATCH __local u32 scratch[SCRATCH_WORDS] __attribute__((aligned(16)))
#define ADDRESS(memory) ((size_t)(memory))
#define STORE_QUAD(memory, words) (LOAD(Quad, memory) = (words))
#define SWAP_IF_ZERO(memory, word) atomic_cmpxchg((__global u32*)(memory), 0u, word)
#define WORD_OF_F32(real) as_uint(real)
#define F32_OF_WORD(word) as_float(word)
#define WORD_OF_F64(real) as_ulong(real)
#define F64_OF_WORD(word) as_double(word)

// These need no cl_khr_fp16.
DEVICE f32 f16_widened(u32 word) {
  const u16 stored = (u16)word;
  return vload_half(0, (const half*)&stored);
}
DEVICE u32 f16_rounded(f32 real) {
  u16 stored;
  vstore_half_rte(real, 0, (half*)&stored);
  return stored;
}

#endif
#endif

// A kernel lists what it takes in PARAMETERS(TENSOR, NUMBER), and its body follows KERNEL. Each
// tensor's memory is an argument. Its view and the numbers are the fields of `p`, in their order.
#define NO_NUMBER(type, name)
#define NUMBER_FIELD(type, name) type name;
#define VIEW_FIELDS(name) \
  u64 name##_offset;      \
  Axes name##_strides;
#define KERNEL                                               \
  STRUCT(Parameters){PARAMETERS(VIEW_FIELDS, NUMBER_FIELD)}; \
  ENTRY
