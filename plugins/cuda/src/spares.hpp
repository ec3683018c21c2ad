// Blocks of memory that are kept for reuse, because freeing one would wait for the whole GPU.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "driver.hpp"

namespace tenon::cuda {

// Sizes are rounded up to powers of two. Of each size, it holds at most as many blocks as were
// once in use together.
class Spares {
 public:
  // A spare block, or else a new one from `allocate`, which takes the number of bytes.
  template <typename Allocate>
  CUdeviceptr take(std::uint64_t bytes, const Allocate& allocate) {
    const std::lock_guard lock(mutex_);
    auto& [made, blocks] = sizes_[std::bit_ceil(bytes)];
    if (blocks.empty()) {
      blocks.reserve(std::bit_ceil(made + 1));  // so that `keep` cannot fail
      blocks.push_back(allocate(std::bit_ceil(bytes)));
      ++made;
    }
    const CUdeviceptr block = blocks.back();
    blocks.pop_back();
    return block;
  }

  // For a block from `take`, which no command uses.
  void keep(CUdeviceptr block, std::uint64_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    sizes_.find(std::bit_ceil(bytes))->second.blocks.push_back(block);
  }

  template <typename Free>
  void clear(const Free& free) noexcept {
    for (const auto& [bytes, size] : sizes_) {
      for (const CUdeviceptr block : size.blocks) free(block);
    }
    sizes_.clear();
  }

 private:
  struct Size {
    std::size_t made = 0;
    std::vector<CUdeviceptr> blocks;
  };

  std::mutex mutex_;
  std::map<std::uint64_t, Size> sizes_;
};

}  // namespace tenon::cuda
