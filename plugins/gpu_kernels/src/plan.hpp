// One launch being planned.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstring>

#include "preparation.hpp"

namespace tenon::gpu {

// As many threads as the largest GPUs run at once. Work is split until there are about so many.
inline constexpr i64 enough_threads = i64{132} * 1024;

// For a NUMBER of 64 bits. A plain integer is an Index.
struct Word {
  std::uint64_t bits;
};

// A kernel's arguments, in the order of its PARAMETERS.
class Arguments {
 public:
  explicit Arguments(const Prepared& prepared) : prepared_(prepared) {}

  void add(const Tensor& tensor) {
    buffers_.at(buffer_count_++) = tensor.first.buffer;
    append(tensor.first.offset);
    add(tensor.strides);
  }
  void add(const Axes& numbers) {
    for (int axis = 0; axis < prepared_.axes; ++axis) add(numbers[axis]);
  }
  void add(i64 index) {
    prepared_.index_bytes == 4 ? append(static_cast<std::uint32_t>(index)) : append(index);
  }
  void add(std::same_as<bool> auto flag) { add(i64{flag}); }
  void add(float real) { append(real); }
  void add(Word word) { append(word.bits); }

  const Kernel& kernel() const { return *prepared_.kernel; }
  int group() const { return prepared_.group; }
  std::span<tenon_buffer* const> buffers() const { return {buffers_.data(), buffer_count_}; }
  std::span<const std::byte> parameters() const { return {bytes_.data(), (size_ + 7) & ~7U}; }

 private:
  template <typename Number>
  void append(Number number) {
    size_ = (size_ + sizeof number - 1) & ~(sizeof number - 1);
    std::memcpy(&bytes_.at(size_), &number, sizeof number);
    size_ += sizeof number;
  }

  const Prepared& prepared_;
  std::array<tenon_buffer*, max_buffers> buffers_{};
  std::size_t buffer_count_ = 0;
  alignas(8) std::array<std::byte, max_argument_bytes> bytes_{};
  std::size_t size_ = 0;
};

// A recipe that needs a workspace runs twice, without a queue to size it and then with one, so the
// two cannot disagree. The scalars are 0 the first time.
class Plan {
 public:
  Plan(const tenon_launch& launch, Queue* queue) : launch_(launch), queue_(queue) {}

  // Absent if this version of the operator lacks it.
  Tensor tensor(std::size_t index) const;
  // The first `Count` operands.
  template <std::size_t Count>
  std::array<Tensor, Count> tensors() const {
    std::array<Tensor, Count> all;
    for (std::size_t i = 0; i < Count; ++i) all[i] = tensor(i);
    return all;
  }
  Tensor status() const { return {.first = {launch_.bad_data, launch_.bad_data_offset}}; }

  Word word(std::size_t scalar) const {
    return {queue_ ? static_cast<std::uint64_t>(launch_.scalars[scalar].integer) : 0};
  }
  double exact_real(std::size_t scalar) const { return queue_ ? launch_.scalars[scalar].real : 0; }
  float real(std::size_t scalar) const { return static_cast<float>(exact_real(scalar)); }

  // Takes a contiguous tensor from the workspace.
  Tensor scratch(std::span<const i64> shape, tenon_dtype dtype = TENON_F32);
  Tensor scratch(std::initializer_list<i64> shape, tenon_dtype dtype = TENON_F32) {
    return scratch(std::span(shape), dtype);
  }
  std::uint64_t workspace_size() const { return used_; }

  // Says that a thread of the next kernel goes round its loops at most about that often. Loops
  // whose length does not depend on the shapes are left out.
  void loops(i64 steps) { loop_steps_ = std::max(loop_steps_, steps); }
  i64 loop_steps() const { return loop_steps_; }

  // Runs at least that many threads, in whole groups; nothing for none.
  void run(i64 threads, const Arguments& arguments);
  template <typename... Values>
  void run(const Prepared& prepared, i64 threads, const Values&... values) {
    Arguments arguments(prepared);
    (arguments.add(values), ...);
    run(threads, arguments);
  }

  // Without a queue this says yes, since that way needs the most workspace.
  bool gemm(const Gemm& gemm) { return queue_ == nullptr || queue_->gemm(gemm); }

 private:
  const tenon_launch& launch_;
  Queue* queue_;
  std::uint64_t used_ = 0;
  i64 loop_steps_ = 0;
};

}  // namespace tenon::gpu
