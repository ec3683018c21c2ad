// The few words in which OpenCL C 1.2 and CUDA C++ differ. Everything else in this folder is
// written in what the two have in common.

#ifdef __CUDACC__

#include <cuda_fp16.h>

typedef long long i64;
typedef unsigned long long u64;

#define TENON_F64_ARITHMETIC
#define KERNEL(name) extern "C" __global__ __launch_bounds__(GROUP) void tenon_##name
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD ((int)threadIdx.x)
#define GROUP_INDEX ((i64)blockIdx.x)
#define BARRIER() __syncthreads()
#define BITS_OF(real) __float_as_uint(real)
#define FLOAT_OF(bits) __uint_as_float(bits)
#define LOAD_F16(memory, index) __half2float(((const __half*)(memory))[index])
#define STORE_F16(memory, index, real) (((__half*)(memory))[index] = __float2half_rn(real))
#define COMPARE_AND_SWAP(pointer, expected, value) atomicCAS(pointer, expected, value)
#define EXCHANGE(pointer, value) atomicExch(pointer, value)

#else

typedef long i64;
typedef unsigned long u64;

// The host defines this where the device has the extension.
#ifdef TENON_F64_ARITHMETIC
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL(name) __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void tenon_##name
// With PoCL 3.1, kernels that share a function over local memory crash unless it is inlined.
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD ((int)get_local_id(0))
#define GROUP_INDEX ((i64)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define BITS_OF(real) as_uint(real)
#define FLOAT_OF(bits) as_float(bits)
// These two are core functions: they need no cl_khr_fp16.
#define LOAD_F16(memory, index) vload_half(0, (const __global half*)((memory) + 2 * (index)))
#define STORE_F16(memory, index, real) \
  vstore_half_rte(real, 0, (__global half*)((memory) + 2 * (index)))
#define COMPARE_AND_SWAP(pointer, expected, value) atomic_cmpxchg(pointer, expected, value)
#define EXCHANGE(pointer, value) atomic_xchg(pointer, value)

#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
