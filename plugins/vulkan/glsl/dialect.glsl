// The words of the GPU kernels' dialect.h, in GLSL.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_shuffle : require

#define u32 uint
#define i32 int
#define u64 uint64_t
#define i64 int64_t
#define f32 float
#define f64 double
#define Memory u64
#define Scratch int
#define Quad uvec4

// SignedZeroInfNanPreserve.
#if KEEPS_SPECIAL_F32
spirv_execution_mode(capabilities = [4466], 4461, 32);
#endif

// Without it, a barrier does not show one thread what another has stored.
#ifdef SHARES_MEMORY
#define COHERENT coherent
#else
#define COHERENT
#endif

layout(local_size_x = GROUP) in;
shared uint scratch_words[SCRATCH_WORDS];
#if SMALLEST_SIZE == 1
layout(buffer_reference, buffer_reference_align = 1) COHERENT buffer Pointer_u8 { uint8_t at; };
#endif
#if SMALLEST_SIZE <= 2
layout(buffer_reference, buffer_reference_align = 2) COHERENT buffer Pointer_u16 { uint16_t at; };
#endif
layout(buffer_reference, buffer_reference_align = 4) COHERENT buffer Pointer_u32 { uint at; };
layout(buffer_reference, buffer_reference_align = 8) COHERENT buffer Pointer_u64 { uint64_t at; };
layout(buffer_reference, buffer_reference_align = 16) COHERENT buffer Pointer_Quad { uvec4 at; };

// Nothing says how subgroups lie in a group, so with shuffles they are what numbers the threads.
#if SUBGROUP != 0
#define THREAD (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#define SHUFFLE(word, apart) subgroupShuffleXor(word, apart)
#else
#define THREAD gl_LocalInvocationIndex
#endif

#define AS(type, value) type(value)
#define STRUCT(name) struct name
#define DEVICE
#define UNROLL [[unroll]]
#define GROUP_NUMBER (first_group + gl_WorkGroupID.x)
#define BARRIER() barrier()
#define MEMORY_BARRIER() (groupMemoryBarrier(), barrier())
#define DECLARE_SCRATCH const Scratch scratch = 0
#define SCRATCH(i) scratch_words[i]
#define ADDRESS(memory) (memory)
#define LOAD(type, memory) Pointer_##type(memory).at
#define STORE_8(memory, word) Pointer_u8(memory).at = uint8_t(uint(word))
#define STORE_16(memory, word) Pointer_u16(memory).at = uint16_t(uint(word))
#define STORE_32(memory, word) Pointer_u32(memory).at = (word)
#define STORE_64(memory, word) Pointer_u64(memory).at = (word)
#define STORE_QUAD(memory, words) Pointer_Quad(memory).at = (words)
#define SWAP_IF_ZERO(memory, word) atomicCompSwap(Pointer_u32(memory).at, 0u, word)
#define WORD_OF_F32(real) floatBitsToUint(real)
#define F32_OF_WORD(word) uintBitsToFloat(word)
#define WORD_OF_F64(real) doubleBitsToUint64(real)
#define F64_OF_WORD(word) uint64BitsToDouble(word)

// A launch of more groups than the device takes at once is several dispatches.
uint first_group;
#define MEMORY_FIELD(name) Memory name##_memory;
#define ENTRY                                         \
  layout(binding = 0, std430) uniform Arguments {     \
    uint groups_before;                               \
    PARAMETERS(MEMORY_FIELD, NO_NUMBER) Parameters p; \
  };                                                  \
  void run();                                         \
  void main() {                                       \
    first_group = groups_before;                      \
    run();                                            \
  }                                                   \
  void run()

#define INFINITY F32_OF_WORD(0x7f800000u)
#define NAN F32_OF_WORD(0x7fc00000u)

// GLSL's own packing may flush small values, and rounds as the device likes.
float f16_widened(uint word) {
  const uint size = word & 0x7fffu;
  const uint wide = size < 0x400u   ? WORD_OF_F32(float(size) * 5.9604644775390625e-8)
                    : size < 0x7c00u ? (size << 13) + 0x38000000u
                                     : (size << 13) | 0x7f800000u;
  return F32_OF_WORD(wide | (word & 0x8000u) << 16);
}

uint f16_rounded(float real) {
  const uint word = WORD_OF_F32(real), size = word & 0x7fffffffu;
  const uint narrow = size < 0x38800000u   ? uint(roundEven(abs(real) * 16777216.0))
                      : size < 0x47800000u ? (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13
                      : size > 0x7f800000u ? 0x7e00u
                                           : 0x7c00u;
  return narrow | (word >> 16 & 0x8000u);
}

#include <functions.glsl>
