// Device memory for PyTorch's storages. A device may have no pointers, so a storage's address is
// invented: it names a slot that holds a Tenon tensor, and an offset into that tensor's memory.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>

#include <tenon/tensor.hpp>

namespace torch_tenon {

c10::DeviceAllocator& allocator();

struct Place {
  const tenon::Tensor& memory;
  std::int64_t offset;  // in bytes
};
// For an address in a storage that has bytes.
Place place_of(const void* address);
// `count` bytes from there on, as u8.
tenon::Tensor bytes_at(const void* address, std::size_t count);

// On the current device.
c10::Storage new_storage(std::size_t bytes);
// A storage of the current device over a contiguous tensor.
c10::Storage storage_over(const tenon::Tensor& memory);

// Keeps as many of the bytes as fit.
void resize_storage(const c10::Storage& storage, std::size_t bytes);

}  // namespace torch_tenon
