// Moving a range of a tensor through host memory, where it can be cast.
#pragma once

#include <optional>
#include <span>

#include "services/checkpoint/blocks.hpp"

namespace tenon::checkpoint {

// Throws unless a load or save can cast to this dtype.
void check_cast(DType dtype);
// The dtype that a tensor gets from the option `cast`.
DType cast_dtype(DType dtype, std::optional<DType> cast);

void swap_byte_order(std::span<std::byte> elements, DType dtype);

// These go through host memory, for what the device's storage path cannot do: any strides, and a
// cast. `offset` and `bytes` count in the tensor's row-major elements as the dtype `stored` has
// them. A cast that would make a finite value infinite is refused.
void upload_range(const Stream& stream, std::span<const std::byte> bytes, DType stored,
                  const Tensor& target, std::uint64_t offset, Scratch& scratch);
void download_range(const Stream& stream, const Tensor& source, std::uint64_t offset, DType stored,
                    std::span<std::byte> bytes, Scratch& scratch);

}  // namespace tenon::checkpoint
