#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>
#include <vector>

#include "support/fail.hpp"

namespace tenon::detail {

// Recycles objects without destroying them, so `take` gives one as it was left. Not thread-safe.
template <typename T>
class ObjectPool {
 public:
  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ObjectPool& operator=(const ObjectPool&) = delete;
  ~ObjectPool() {
    for (const Chunk& chunk : chunks_) {
      std::destroy_n(chunk.objects, chunk.bytes / sizeof(T));
      ::operator delete(chunk.objects, std::align_val_t{chunk.bytes});
    }
  }

  T* take() {
    if (free_.empty()) [[unlikely]] {
      grow();
    }
    T* const object = free_.back();
    free_.pop_back();
    return object;
  }

  void give(T* object) noexcept { free_.push_back(object); }

 private:
  struct Chunk {
    T* objects;
    std::size_t bytes;
  };

  // A large pool is touched at random, so it grows by huge pages, which spare the TLB.
  [[gnu::noinline]] void grow() {
    const bool large = chunks_.size() >= 8;
    const std::size_t bytes = large ? 2U << 20 : 64U << 10;
    const std::size_t count = bytes / sizeof(T);
    // Room for every object, so that `give` never allocates.
    if (free_.capacity() < total_ + count) free_.reserve(2 * (total_ + count));
    chunks_.reserve(chunks_.size() + 1);
    auto* const objects =
        static_cast<T*>(::operator new(bytes, std::align_val_t{bytes}, std::nothrow));
    if (objects == nullptr) fail_for_host_memory();
    if (large) madvise(objects, bytes, MADV_HUGEPAGE);
    std::uninitialized_value_construct_n(objects, count);
    chunks_.push_back({objects, bytes});
    total_ += count;
    for (std::size_t i = count; i-- > 0;) free_.push_back(objects + i);
  }

  std::vector<Chunk> chunks_;
  std::vector<T*> free_;
  std::size_t total_ = 0;
};

}  // namespace tenon::detail
