#pragma once

#include <memory>
#include <vector>

namespace tenon::detail {

// Recycles objects without destroying them, so `take` gives one as it was left. Not thread-safe.
template <typename T>
class ObjectPool {
 public:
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
  static constexpr std::size_t chunk_size = 256;

  [[gnu::noinline]] void grow() {
    // Room for every object, so that `give` never allocates.
    const std::size_t total = (chunks_.size() + 1) * chunk_size;
    if (free_.capacity() < total) free_.reserve(2 * total);
    T* const chunk = chunks_.emplace_back(std::make_unique<T[]>(chunk_size)).get();
    for (std::size_t i = chunk_size; i-- > 0;) free_.push_back(chunk + i);
  }

  std::vector<std::unique_ptr<T[]>> chunks_;
  std::vector<T*> free_;
};

}  // namespace tenon::detail
