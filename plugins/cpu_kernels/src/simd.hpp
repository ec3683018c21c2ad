// The vector routines that the operators are composed of. Each table is compiled for several
// instruction sets, and the best one that the CPU has is chosen at run time. No routine needs
// aligned memory, and none lets alignment change its result.
#pragma once

#include <array>
#include <limits>

#include "parallel.hpp"
#include "tenon/hal/base.h"

namespace tenon::cpu {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

// A multiple of every instruction set's vector length.
inline constexpr Index lane_unit = 16;

struct AdamStep {
  float grad_scale;
  float beta1, beta1_rest;  // the rest is 1 - beta
  float beta2, beta2_rest;
  float epsilon;
  float decay;           // what the old parameter is multiplied by
  float step_size;       // the learning rate over the mean's bias correction
  float variance_scale;  // 1 over the variance's bias correction
};

// Over `n` neighbouring floats. `out` may be exactly one of the inputs.
struct RowMath {
  using Binary = void (*)(const float* a, const float* b, float* out, Index n);

  // `dtype` is f16 or bf16.
  void (*widen)(tenon_dtype dtype, const std::uint16_t* x, float* out, Index n);
  void (*narrow)(tenon_dtype dtype, const float* x, std::uint16_t* out, Index n);

  std::array<Binary, 2> gelu_backward;  // of x and grad_out; by erf, then by tanh
  Binary add;
  Binary multiply;
  void (*affine)(const float* x, float scale, float offset, float* out, Index n);
  // Writes `scale * (x - centre) + offset`.
  void (*centred)(const float* x, float centre, float scale, float offset, float* out, Index n);
  void (*multiply_add)(const float* a, const float* b, const float* c, float* out, Index n);
  // Writes `scale * exp(x - shift)`, and returns the sum of `exp(x - shift)`.
  float (*exp_shifted)(const float* x, float shift, float scale, float* out, Index n);
  // For sampling: `exp((logit - max) * sharpness)`, and a key that grows with the logit. NaN counts
  // as -inf.
  void (*weigh_logits)(const float* logits, float max, float sharpness, float* weights,
                       std::uint32_t* keys, Index n);
  void (*adamw)(const AdamStep& step, const float* grad, float* parameter, float* mean,
                float* variance, Index n);

  float (*sum)(const float* x, Index n);
  float (*dot)(const float* a, const float* b, Index n);
  float (*max)(const float* x, Index n);  // passes over NaN; -inf if there is nothing else
  bool (*all_finite)(const float* x, Index n);
  Index (*find)(const float* x, float value, Index n);  // the first that is equal, or -1
};
const RowMath& row_math();

// out = a b, or += with `accumulate`. `columns` is a multiple of lane_unit.
struct Product {
  Index rows, depth, columns;
  const float* a;
  Index a_row_stride, a_column_stride;
  const float* b;
  Index b_stride;
  float* out;
  Index out_stride;
  bool accumulate;
};

// One frame of CTC's recursion, in log space, over `width` lanes (a multiple of lane_unit). A
// lane holds a blank and the label after it; `neighbour` is the label before it.
struct CtcStep {
  Index width;
  const float* blank;
  const float* label;
  const float* neighbour;
  const float* repeats;  // not 0 where the label equals its neighbour
  const float* label_emission;
  float blank_emission;
  float shift;           // subtracted from each emission
  float* reached_blank;  // before the emission
  float* reached_label;
  float* next_blank;  // after it
  float* next_label;
};

struct TileMath {
  void (*product)(const Product& product);
  // Returns the largest value written to the next frame.
  float (*ctc_step)(const CtcStep& step);
};
const TileMath& tile_math();

}  // namespace tenon::cpu
