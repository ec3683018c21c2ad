// The vector routines that only attention uses. What simd.hpp says of its tables holds here too.
#pragma once

#include "simd.hpp"

namespace tenon::cpu {

// A query's softmax over the keys so far: `sum` adds up `exp(score - shift)`.
struct RunningSoftmax {
  float shift = -infinity;
  float sum = 0;
};

struct Dropout {
  std::uint64_t seed, counter;
  float rate;
  float gain;  // what a weight that stays is multiplied by
};

// A few rows of f32 and a block of keys or values, which is read once and as it is stored.
struct ThinProduct {
  Index rows, keys, width;  // `width` is that of a key or value
  const float* a;
  Index a_stride;
  const std::byte* stored;
  tenon_dtype dtype;
  Index stored_stride;
  float* out;
  Index out_stride;
};

// Rows that lie anywhere, to be copied as f32, scaled, and padded with zeros to a multiple of
// lane_unit. A row may be its own copy.
struct RowCopy {
  const std::byte* const* rows;
  tenon_dtype dtype;
  Index count, width;
  float scale;
  float* out;
  Index out_stride;
};

// Unless said otherwise, `n` is a multiple of lane_unit.
struct AttentionMath {
  // out[r, k] = the dot product of row r and key k. It may fill out's rows up to a multiple of
  // lane_unit.
  void (*score_keys)(const ThinProduct& product);
  // out[r] += the sum over k of a[r, k] times value k.
  void (*add_values)(const ThinProduct& product);
  // Returns whether the copy is all finite.
  bool (*copy_rows)(const RowCopy& copy);
  // For any `rows` and `columns`.
  void (*transpose)(const float* x, Index rows, Index columns, Index stride, float* out,
                    Index out_stride);
  // Adds -inf where the mask is 0, for any `n`.
  void (*add_mask)(const std::uint8_t* mask, float* scores, Index n);
  // Turns a query's next scores into weights, and returns the factor by which its earlier weights
  // have shrunk.
  float (*soften)(float* scores, Index n, RunningSoftmax& softmax);
  // Turns a query's scores into weights, and the weights' gradients into the scores'. `factors` are
  // those of dropout, or null.
  void (*soften_backward)(float* scores, float* grads, const float* factors, Index n,
                          float logsumexp, float mean_grad);
  // 0 or the gain, for the elements from `first` of what `random` would draw.
  void (*draw_factors)(const Dropout& dropout, std::uint64_t first, float* factors, Index n);
};
const AttentionMath& attention_math();

}  // namespace tenon::cpu
