// A convolution, or a piece of one, and the ways to compute it on the calling thread.
#pragma once

#include <array>

#include "rows.hpp"

namespace tenon::cpu {

// An operand with three axes of positions, of which the first are 1 where it has fewer.
struct Box {
  static constexpr int rank = 5;
  using Numbers = std::array<Index, rank>;

  std::byte* data;
  tenon_dtype dtype;
  Numbers shape, strides;

  Index count() const { return shape[0] * shape[1] * shape[2] * shape[3] * shape[4]; }
  Box range(int axis, Index first, Index count) const {
    Box part = *this;
    part.data += count > 0 ? first * strides[axis] * hal::element_size(dtype) : 0;
    part.shape[axis] = count;
    return part;
  }
  bool channels_last() const { return shape[1] > 1 && strides[1] == 1; }
};

enum class Pass : std::uint8_t { forward, backward_input, backward_weight };

// As the schema says. `x`, `weight` and `out` also stand for their gradients.
struct Convolution {
  using Numbers = std::array<Index, 3>;

  Pass pass;
  Box x, weight, out;
  const float* bias;  // or null
  Index groups;
  Numbers stride, dilation;
  Numbers padding;  // before `x`; that after it is as much as the last window needs

  // How many positions lie from a window's first tap to its last.
  Index window(int axis) const { return (weight.shape[2 + axis] - 1) * dilation[axis] + 1; }
  // The same from the first window to the last.
  Index reach(int axis, Index windows) const { return (windows - 1) * stride[axis] + window(axis); }
  Index padding_after(int axis) const {
    return std::max<Index>(reach(axis, out.shape[2 + axis]) - padding[axis] - x.shape[2 + axis], 0);
  }
  Box& result() { return pass == Pass::forward ? out : pass == Pass::backward_input ? x : weight; }
};

// As a sum of matrix products, one for each tap and row. The result is f32.
void convolve_by_taps(Convolution c);

// Call it before OnednnConvolver is used, and not from a stream's thread. Throws hal::Failure
// (TENON_OUT_OF_MEMORY), and can then be called again.
void prepare_onednn_convolution();

// Computes pieces that have the same weights, which it rearranges once.
class OnednnConvolver {
 public:
  OnednnConvolver(Index weights, Scratch& scratch);
  ~OnednnConvolver();

  // The operands are f32, and are not empty. Each lies with channels first or last, and may have
  // gaps except along its innermost axis. Returns false, having done nothing, if oneDNN has no fast
  // code for it, or once the process is exiting.
  [[nodiscard]] bool operator()(const Convolution& c);

 private:
  struct Arranged;
  void run(const Convolution& c, const void* plan);

  Index capacity_;
  float* weights_;
  std::unique_ptr<Arranged> arranged_;
};

}  // namespace tenon::cpu
