// Makes batches on worker threads and copies them to the device ahead of the step that needs them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct BatchState;
struct LoaderSettings;
class LoaderState;
}  // namespace detail

// What a source fills: this rank's part of one batch.
class TENON_API BatchBuilder {
 public:
  // The examples to load, one for each leading row.
  std::span<const std::int64_t> indices() const;
  // The examples of all ranks, from which every rank can choose the same bucket.
  std::span<const std::int64_t> global_indices() const;
  // One for each of `indices()`. With LoaderOptions::pad it is the same in every batch, and the
  // further rows are padding.
  std::int64_t rows() const;
  // As Loader::position counts. Seed augmentation with it, and a resumed run repeats exactly.
  std::int64_t position() const;

  // Adds a tensor to the batch, and gives its zeroed pinned memory to fill before the source
  // returns. Shapes may differ from batch to batch.
  std::span<std::byte> add(std::string_view name, const Shape& shape, DType dtype);
  template <typename T>
  std::span<T> add(std::string_view name, const Shape& shape) {
    const std::span<std::byte> bytes = add(name, shape, dtype_of<T>());
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

 private:
  friend class detail::LoaderState;
  explicit BatchBuilder(detail::BatchState& state) : state_(&state) {}
  detail::BatchState* state_;
};

// A shared handle to device tensors, which any stream may use at once and keep as long as it likes.
class TENON_API Batch {
 public:
  Batch() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // What the source added under that name.
  Tensor at(std::string_view name) const;
  // bool [rows]: true where the row holds an example, and false where it is padding.
  Tensor mask() const;
  // This rank's examples, by row.
  std::span<const std::int64_t> indices() const;
  // The examples of all ranks. A mean over the batch divides by their number.
  std::span<const std::int64_t> global_indices() const;
  std::int64_t epoch() const;

 private:
  friend class detail::LoaderState;
  std::shared_ptr<const detail::BatchState> state_;
};

class TENON_API LoaderOptions {
 public:
  // Examples in a batch, over all ranks. Default 1.
  LoaderOptions& batch_size(std::int64_t examples);
  // Gives each epoch its own order, which depends on nothing but the seed. Default: in order.
  LoaderOptions& shuffle(std::int64_t seed);
  // 0 means no end. Default 1.
  LoaderOptions& epochs(std::int64_t count);
  // How many batches are made ahead. Default 2.
  LoaderOptions& depth(int batches);
  // Threads that call the source, at most `depth` at a time. Default 1.
  LoaderOptions& workers(int threads);
  // Gives every batch ceil(batch_size / ranks) rows, so that shapes stay the same. The program
  // must then keep the padding out of its results. Default: a row for each example.
  LoaderOptions& pad(bool wanted = true);
  // Loads one rank's share of each batch. Every rank gets every batch, even with no example in it.
  LoaderOptions& shard(int rank, int ranks);
  // Resumes from a saved Loader::bookmark, which may come from any number of ranks. The loader
  // refuses one that is from another example count, batch size or seed.
  LoaderOptions& start_at(std::string_view bookmark);
  // A number does not say which order it counts in: save Loader::bookmark, not Loader::position.
  LoaderOptions& start_at(std::int64_t position) = delete;

 private:
  friend class detail::LoaderState;
  std::shared_ptr<const detail::LoaderSettings> settings_;
};

// A shared handle. Dropping the last one waits only for the calls of the source that are under way.
class TENON_API Loader {
 public:
  Loader() = default;
  // Starts loading examples 0 to `example_count - 1`. With several workers, `source` is called on
  // several threads at once.
  Loader(const Device& device, std::int64_t example_count,
         std::function<void(BatchBuilder&)> source, const LoaderOptions& options = {});
  explicit operator bool() const noexcept { return state_ != nullptr; }

  // The next batch in order, or an empty one after the last epoch. Waits for the source, but never
  // for the copies. If there is no memory for this batch, the call throws and the next one tries
  // again. If the source threw anything else for it, this call throws that, and so does every later
  // one; a new loader can start at `bookmark()`.
  Batch next() const;

  // How many batches `next` has given, counted from the first epoch's start.
  std::int64_t position() const;
  // The position with the order that it counts in, as text to save and give to `start_at`.
  std::string bookmark() const;
  std::int64_t batches_per_epoch() const;

 private:
  std::shared_ptr<detail::LoaderState> state_;
};

}  // namespace tenon
