// The plugin's plain copy, and the ways in which the host's own memory reaches it.
#pragma once

#include <functional>
#include <span>

#include "operators/tensor/tensor_state.hpp"
#include "support/trace/hooks.hpp"

namespace tenon::detail {

// How much of a transfer is staged in pinned memory at a time.
inline constexpr std::uint64_t staging_chunk_bytes = 4U << 20;

// The plugin's command for a copy between contiguous tensors.
tenon_copy plain_copy(const TensorState& source, const TensorState& target);

// Queues, or captures, a copy between tensors of the stream's device. They have the same byte
// count, do not overlap, and are not both pinned. `pageable` only marks it in traces.
//
// `source` is contiguous. A strided `target` takes one plain copy for each run of adjacent
// elements: its gaps are never written, since another thread or stream may be writing them.
void copy_bytes(const Stream& stream, const Tensor& source, const Tensor& target,
                bool pageable = false);

// `tensor` with its axes in the order that `model`, of the same shape, has in memory. Seen so, a
// target has the fewest runs.
Tensor in_memory_order(const Tensor& tensor, const Tensor& model);

// Fills a contiguous device tensor from pinned chunks, each of which `fill` is given, in order,
// with its offset.
void upload_chunks(const Stream& stream, const Tensor& target, bool pageable,
                   const std::function<void(std::span<std::byte>, std::uint64_t)>& fill);

// Shows a contiguous device tensor to `take` in the same way, waiting for each chunk.
void download_chunks(const Stream& stream, const Tensor& source, hooks::WaitCause cause,
                     const std::function<void(std::span<const std::byte>, std::uint64_t)>& take);

// Copies between contiguous tensors of two devices, by way of each one's pinned memory.
void carry(const Stream& from, const Tensor& source, const Stream& to, const Tensor& target);

}  // namespace tenon::detail
