// Moving byte ranges between files and tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "tenon/tensor.hpp"

namespace tenon::detail {

struct FileRange {
  int file;  // its position is left alone
  std::uint64_t file_offset;
  std::uint64_t tensor_offset;  // in bytes
  std::uint64_t bytes;
};

// Shown every byte once, in order, on the calling thread. It may be empty, and must not throw.
using ByteObserver = std::function<void(std::span<const std::byte>)>;

// `tensor` is contiguous, in device memory of the stream's device. Both wait for the commands that
// conflict, then use the plugin's storage table, or else pinned chunks copied on `stream`. Several
// threads may move disjoint ranges of one tensor at once; nothing else may use it meanwhile.
// A failed or short read or write is ErrorCode::io.

// Commands queued afterwards on `stream`, or on any automatic stream, see the bytes.
void read_file_range(const Stream& stream, const Tensor& tensor, const FileRange& range,
                     const ByteObserver& observe);
// The bytes are in the file, though not synced, when it returns. Values from bad data throw.
void write_file_range(const Stream& stream, const Tensor& tensor, const FileRange& range,
                      const ByteObserver& observe);

// tenon::download_bytes. Unless it is `as_wait` for the stream, it throws for the bad data behind
// these values alone.
void take_bytes(const Stream& stream, const Tensor& source, std::span<std::byte> bytes,
                bool as_wait);

}  // namespace tenon::detail
