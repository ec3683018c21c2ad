// What the operators' recipes are written with.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "gpu_kernels/planner.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::gpu {

using i64 = std::int64_t;
#include "../kernels/layout.h"

static_assert(GROUP == group_size);

constexpr i64 ceil_div(i64 count, i64 size) { return (count + size - 1) / size; }

// Groups for a kernel that uses FOR_EACH_ELEMENT.
constexpr i64 element_groups(i64 count) { return ceil_div(count, i64{GROUP} * PER_THREAD); }

// An operand or a piece of workspace; absent by default. As an argument it fills a TENSOR.
struct Tensor {
  tenon_buffer* buffer = nullptr;
  View view{};
  std::array<i64, VIEW_RANK> shape{};
  std::size_t rank = 0;

  // The same elements with one more axis, along which they repeat.
  Tensor with_axis(std::size_t axis, i64 extent) const;
  Tensor transposed(std::size_t a, std::size_t b) const;
  // A descriptor that points into this object.
  tenon_tensor descriptor() const;
};

// Null operands are absent; the first is not. Axes that follow each other in memory are merged.
Walk walk_over(std::initializer_list<const tenon_tensor*> operands);

// One launch being planned. A recipe runs twice, without a queue to size the workspace and then
// with one, so the two cannot disagree. The scalars are 0 the first time.
class Plan {
 public:
  Plan(const tenon_launch& launch, std::span<const i64> attributes, Queue* queue)
      : launch_(launch), attributes_(attributes), queue_(queue) {}

  const tenon_tensor* operand(std::size_t index) const { return launch_.operands[index]; }
  tenon_buffer* buffer(std::size_t index) const { return operand(index)->buffer; }
  // For an operand of at most VIEW_RANK axes.
  Tensor tensor(std::size_t index) const;
  // The first `Count` operands.
  template <std::size_t Count>
  std::array<Tensor, Count> tensors() const {
    std::array<Tensor, Count> all;
    for (std::size_t i = 0; i < Count; ++i) all[i] = tensor(i);
    return all;
  }
  Tensor status() const;

  i64 attribute(std::size_t index) const { return attributes_[index]; }
  i64 integer(std::size_t index) const { return queue_ ? launch_.scalars[index].integer : 0; }
  double exact_real(std::size_t index) const { return queue_ ? launch_.scalars[index].real : 0; }
  float real(std::size_t index) const { return static_cast<float>(exact_real(index)); }

  // Takes a contiguous tensor from the workspace.
  Tensor scratch(std::initializer_list<i64> shape, tenon_dtype dtype = TENON_F32);
  // Scratch taken after a mark is given back by `rewind`.
  std::uint64_t mark() const { return used_; }
  void rewind(std::uint64_t mark) { used_ = mark; }
  std::uint64_t workspace_size() const { return peak_; }

  // Each value is a Tensor, a tenon_buffer*, a struct of layout.h, an i64 or a float, as the kernel
  // declares. Does nothing for 0 groups.
  template <typename... Values>
  void run(Kernel kernel, i64 groups, const Values&... values) {
    constexpr std::size_t count = ((std::is_same_v<Values, Tensor> ? 2 : 1) + ...);
    static_assert(count <= max_arguments);
    std::array<Argument, count> arguments;
    Argument* next = arguments.data();
    (append(next, values), ...);
    dispatch(kernel, groups, arguments);
  }

  // Without a queue this says yes, since that way needs the most workspace.
  bool gemm(const Gemm& gemm) { return queue_ == nullptr || queue_->gemm(gemm); }

 private:
  template <typename Value>
  static void append(Argument*& next, const Value& value) {
    if constexpr (std::is_same_v<Value, Tensor>) {
      *next++ = {nullptr, 0, value.buffer};
      *next++ = {&value.view, sizeof value.view, nullptr};
    } else if constexpr (std::is_same_v<Value, tenon_buffer*>) {
      *next++ = {nullptr, 0, value};
    } else {
      static_assert(std::is_same_v<Value, Walk> || std::is_same_v<Value, DenseBinary> ||
                    std::is_same_v<Value, i64> || std::is_same_v<Value, float>);
      *next++ = {&value, sizeof value, nullptr};
    }
  }
  void dispatch(Kernel kernel, i64 groups, std::span<const Argument> arguments);

  const tenon_launch& launch_;
  std::span<const i64> attributes_;
  Queue* queue_;
  std::uint64_t used_ = 0;
  std::uint64_t peak_ = 0;
};

// How one operator is done.
struct Recipe {
  std::string_view name;
  void (*plan)(Plan&);
  std::span<const Kernel> kernels;
  bool needs_workspace = false;
  // Bit i: operand i must be contiguous.
  std::uint32_t contiguous = 0;
};

template <Kernel... Kernels>
inline constexpr std::array<Kernel, sizeof...(Kernels)> uses{Kernels...};

// The recipe for a standard operator, or for "cast", the copies that the copy kernel cannot do.
const Recipe* find_recipe(std::string_view name);

void plan_matmul(Plan& plan);
void plan_conv1d(Plan& plan);

}  // namespace tenon::gpu
