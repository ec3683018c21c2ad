#pragma once

#include "services/checkpoint/blocks.hpp"
#include "services/checkpoint/state.hpp"

namespace tenon::checkpoint {

// A new flat device tensor with a range of the bytes that `stored` would have as `dtype`, in the
// file's order of elements.
Tensor load_range(const Stream& stream, const Stored& stored, DType dtype, std::uint64_t offset,
                  std::uint64_t bytes, Scratch& scratch);

}  // namespace tenon::checkpoint
