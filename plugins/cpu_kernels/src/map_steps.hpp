// The steps that programs of `map` are made of. Each applies one function to a run of elements.
#pragma once

#include "parallel.hpp"
#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators/map.hpp"

namespace tenon::cpu {

using hal::operators::map::Op;

// Steps work on this many elements at a time. It is a multiple of every vector's length.
inline constexpr Index chunk = 32;

// Writes `n` neighbouring results, from as many of the sources a, b and c as it has. Bit i of
// `uniform` says that source i is one chunk of equal values, which stands for all n. `out` may be
// exactly a source with its element size. An element's result depends on its sources alone.
using StepFunction = void (*)(const void* a, const void* b, void* out, Index n, const void* c,
                              unsigned uniform);

// Each of these three is null for an opcode and type that it does not have.
StepFunction arithmetic_step(Op op, tenon_dtype type);  // vector instructions
StepFunction function_step(Op op, tenon_dtype type);    // vector routines
StepFunction scalar_step(Op op, tenon_dtype type);      // an element at a time

// The dtype that `from` becomes first, on its way to another.
constexpr tenon_dtype first_conversion(tenon_dtype from, tenon_dtype to) {
  if (from == TENON_F16 || from == TENON_BF16) return TENON_F32;
  if (from == TENON_U32) return TENON_I64;
  if (from != TENON_BOOL && hal::element_size(from) < 4) return TENON_I32;
  return (to == TENON_F16 || to == TENON_BF16) && from != TENON_F32 ? TENON_F32 : to;
}

// Converts as `copy` does. `to` is `from` or its first conversion.
StepFunction conversion_step(tenon_dtype from, tenon_dtype to);

// Rows of elements, with strides in elements.
struct Patch {
  std::byte* data;
  Index stride, row_stride;
};

// Copies `rows` rows of `width` elements of `size` bytes.
void move_patch(const Patch& source, const Patch& target, Index width, Index rows, int size);

// Copies past the caches, which spares reading the target first. Other threads may not see the
// bytes until this one has called `finish_streaming`.
void stream_bytes(const std::byte* source, std::byte* target, Index bytes);
void finish_streaming();

}  // namespace tenon::cpu
