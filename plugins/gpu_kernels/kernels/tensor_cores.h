// The instructions of NVIDIA's tensor cores, from compute capability 8.0 on, for CUDA C++ alone.
// All threads of a warp call the first three together. PTX's manual gives the layouts: thread t
// holds columns 2 (t % 4) and 2 (t % 4) + 1 of row t / 4 of each 8 x 8 matrix.
//
// Where the source is not compiled for a GPU, whoever compiles it supplies these.
#ifdef __CUDA_ARCH__

#define MMA(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// sums[16, 8] += a[16, 16] b[8, 16]^T, in f16 or else bf16.
DEVICE void multiply_matrices(f32* sums, const u32* a, const u32* b, bool is_f16) {
  if (is_f16) MMA("f16");
  if (!is_f16) MMA("bf16");
}

DEVICE u32 shared_address(const u32* words) { return AS(u32, __cvta_generic_to_shared(words)); }

#define LOAD_MATRICES(form)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])        \
               : "r"(shared_address(row))                                          \
               : "memory")

// Four matrices from shared memory. Thread t names row t % 8 of matrix t / 8.
DEVICE void load_matrices(u32* four, const u32* row) { LOAD_MATRICES(".shared"); }
DEVICE void load_transposes(u32* four, const u32* row) { LOAD_MATRICES(".trans.shared"); }

// Starts to copy 16 aligned bytes into shared memory. They are there once this thread has waited.
DEVICE void start_copy(u32* target, const u8* source) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(target)),
               "l"(__cvta_generic_to_global(source))
               : "memory");
}
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE u32 rounded_pair(f32 low, f32 high, bool is_f16) {
  u32 word;
  if (is_f16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  if (!is_f16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// Good to about 20 bits where the result matters, and 0 below the normal numbers.
DEVICE f32 quick_exp(f32 x) {
  f32 result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
  return result;
}

#endif
