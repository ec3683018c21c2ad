// The little complex arithmetic that models use, for rotary position embeddings.
#pragma once

#include "dispatch/operands.hpp"

namespace torch_tenon {

// The product, whose type is complex. Either may be real, or a number.
Tensor multiply_complex(const Tensor& a, const Tensor& b);

// Negates the real part, the imaginary part or both of a tensor's memory, whatever its own signs.
void negate_parts(const Tensor& complex, bool real, bool imaginary);

}  // namespace torch_tenon
