// Pinned host memory, behind `Tensor.pin_memory` and copies that do not block.
#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include <tenon/tensor.hpp>

namespace torch_tenon {

at::HostAllocator& pinned_allocator();

// `count` bytes from `address` on, as u8; empty unless they are pinned.
tenon::Tensor pinned_bytes(const void* address, std::size_t count);

// Notes that a download which does not block writes the pinned block that holds `address`.
void note_download(const void* address);
// Waits for those, on any stream and device, and throws for bad data that has not been thrown yet.
void await_downloads(const void* address);

}  // namespace torch_tenon
