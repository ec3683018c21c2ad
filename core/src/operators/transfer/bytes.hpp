// The plugin's plain copy, and the ways in which the host's own memory reaches it.
#pragma once

#include <functional>
#include <span>

#include "operators/tensor/tensor_state.hpp"
#include "runtime/bad_data/findings.hpp"

namespace tenon::detail {

// How much of a transfer is staged in pinned memory at a time.
inline constexpr std::uint64_t staging_chunk_bytes = 4U << 20;

// Why bytes are copied.
enum class Purpose : std::uint8_t {
  plain,
  pageable,  // from or to the program's ordinary memory, which traces point out
  operand,   // for an operator on another device, so it passes on bad data as that operator would
};

// The plugin's command for a copy between contiguous tensors.
tenon_copy plain_copy(const TensorState& source, const TensorState& target);

// Queues, or captures, a copy between tensors of the stream's device. They have the same byte
// count, do not overlap, and are not both pinned.
//
// `source` is contiguous. A strided `target` takes one plain copy for each run of adjacent
// elements: its gaps are never written, since another thread or stream may be writing them.
void copy_bytes(const Stream& stream, const Tensor& source, const Tensor& target,
                Purpose purpose = Purpose::plain);

// `tensor` with its axes in the order that `model`, of the same shape, has in memory. Seen so, a
// target has the fewest runs.
Tensor in_memory_order(const Tensor& tensor, const Tensor& model);

// Fills a contiguous device tensor from chunks of host memory, each of which `fill` is given, in
// order, with its offset. `findings` are the bad data behind those bytes.
void upload_chunks(const Stream& stream, const Tensor& target, Purpose purpose,
                   const std::function<void(std::span<std::byte>, std::uint64_t)>& fill,
                   const Findings& findings = {});

struct Chunk {
  std::span<const std::byte> bytes;
  std::uint64_t offset;
  Findings findings;
};

// Shows a contiguous device tensor to `take` in the same way, waiting for each chunk.
void download_chunks(const Stream& stream, const Tensor& source, Purpose purpose,
                     const std::function<void(const Chunk&)>& take);

// Copies between contiguous tensors of two devices, by way of each one's pinned memory.
void carry(const Stream& from, const Tensor& source, const Stream& to, const Tensor& target,
           Purpose purpose = Purpose::plain);
// Rehearses the stream's end of that, for a Room.
void try_room_to_carry(const Stream& stream, std::uint64_t bytes);

}  // namespace tenon::detail
