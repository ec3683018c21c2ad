// A convolution, or a piece of one, and the ways to compute it on the calling thread.
#pragma once

#include "box.hpp"

namespace tenon::cpu {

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

// Where a window is one position, makes one axis of the neighbouring ones that lie as one.
void merge_positions(Convolution& c);

// Whether `convolve_by_taps` makes large products of it, and so is faster than oneDNN's
// convolution.
bool suits_taps(const Convolution& c);

// As a sum of matrix products, for any geometry. The result is f32.
void convolve_by_taps(Convolution c);

// Call it before OnednnConvolver is used, and not from a stream's thread. Throws hal::Failure
// (TENON_OUT_OF_MEMORY), and can then be called again.
void prepare_onednn_convolution();

// Computes pieces that have the same weights, which it rearranges once.
class OnednnConvolver {
 public:
  OnednnConvolver(Index weights, Scratch& scratch);
  ~OnednnConvolver();

  // The operands are as `as_it_lies` gives them, and are not empty. Returns false, having done
  // nothing, if oneDNN has no fast code for it, or once the process is exiting.
  [[nodiscard]] bool operator()(const Convolution& c);

 private:
  struct Arranged;
  void run(const Convolution& c, const void* plan);

  Index capacity_;
  float* weights_;
  std::unique_ptr<Arranged> arranged_;
};

}  // namespace tenon::cpu
