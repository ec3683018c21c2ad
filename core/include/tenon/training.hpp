// The standard operators of training: gradients, losses and optimiser steps. The conventions are
// those of ops.hpp. What changes from step to step is a device tensor, so that graphs can replay.
#pragma once

#include <cstdint>

#include "tenon/ops.hpp"

namespace tenon::ops {

// The gradient for `x`. `out` may be `grad_out`.
TENON_API Tensor gelu_backward(const Stream& stream, const Tensor& x, const Tensor& grad_out,
                               const Tensor& out = {});
TENON_API Tensor gelu_tanh_backward(const Stream& stream, const Tensor& x, const Tensor& grad_out,
                                    const Tensor& out = {});

// Gives the gradient for `x`, and writes the f32 `grad_weight` and `grad_bias`.
TENON_API Tensor layer_norm_backward(const Stream& stream, const Tensor& x, const Tensor& weight,
                                     const Tensor& grad_out, const Tensor& grad_weight,
                                     const Tensor& grad_bias, double epsilon = 1e-5,
                                     const Tensor& out = {});

// Writes the three gradients of `attention` without slots, given what that call took and gave.
TENON_API void attention_backward(const Stream& stream, const Tensor& query, const Tensor& key,
                                  const Tensor& value, const Tensor& out, const Tensor& logsumexp,
                                  const Tensor& grad_out, const Tensor& grad_query,
                                  const Tensor& grad_key, const Tensor& grad_value,
                                  const AttentionOptions& options = {});

// The two halves of cross entropy; fused_head.hpp has the whole. Column v of `logits`
// [N, V] is class `class_offset + v` of `class_count`, where 0 means V. A label that is neither a
// class nor `ignore_index` is bad data: taking the results throws.

// Writes, as f32 [N], each row's maximum, its sum of `exp(logit - maximum)`, and its label's logit
// or 0 if that is not among the columns. An ignored row gives 0, 1 and 0.
TENON_API void cross_entropy_rows(const Stream& stream, const Tensor& logits, const Tensor& labels,
                                  const Tensor& row_max, const Tensor& row_sum,
                                  const Tensor& label_logit, std::int32_t ignore_index = -100,
                                  std::int64_t class_offset = 0, std::int64_t class_count = 0);
// The gradient for the logits of the rows' losses, each times `row_scale`. `out` may be `logits`.
TENON_API Tensor cross_entropy_backward(const Stream& stream, const Tensor& logits,
                                        const Tensor& labels, const Tensor& logsumexp,
                                        const Tensor& row_scale, std::int32_t ignore_index = -100,
                                        std::int64_t class_offset = 0, std::int64_t class_count = 0,
                                        const Tensor& out = {});

// How losses combine into one.
enum class LossReduction : int { none = 0, sum = 1, mean = 2 };

// Connectionist temporal classification of the f32 `log_probs` [B, T, C], with `labels` [B, L], of
// which negative ones are padding. The mean is over the batch, of each loss over max(its label's
// length, 1). `grad`, if given, gets the result's gradient for the logits behind `log_probs`. The
// f32 `row_weights` [B] multiply the losses: give padding rows 0, and the mean is over the weights.
TENON_API Tensor ctc_loss(const Stream& stream, const Tensor& log_probs, const Tensor& labels,
                          const Tensor& input_lengths, const Tensor& label_lengths,
                          const Tensor& grad = {}, LossReduction reduction = LossReduction::mean,
                          std::int64_t blank = 0, bool zero_infinity = false,
                          const Tensor& row_weights = {});

// One step of AdamW on the f32 `parameter`, `mean` and `variance`. The rest are scalars: the f32
// `learning_rate`; the i32 `step`, counted from 1; the f32 `grad_scale`, which multiplies `grad`;
// and the i32 `skip`, which leaves everything as it is unless it is 0.
TENON_API void adamw(const Stream& stream, const Tensor& parameter, const Tensor& grad,
                     const Tensor& mean, const Tensor& variance, const Tensor& learning_rate,
                     const Tensor& step, double weight_decay = 0.01, double beta1 = 0.9,
                     double beta2 = 0.999, double epsilon = 1e-8, const Tensor& grad_scale = {},
                     const Tensor& skip = {});

// Divides `grad` by the f32 scalar `scale`, and sets the i32 scalar `overflow` to 1 if a result is
// infinite or NaN. Zero the flag before a step's first gradient.
TENON_API void unscale(const Stream& stream, const Tensor& grad, const Tensor& scale,
                       const Tensor& overflow);

// Dynamic loss scaling. `scale` grows after `grow_every` clean steps in a row, and shrinks, down to
// 1, after `shrink_every` overflowing ones. `streaks`, an i32 [2] that starts as zeros, counts
// them.
TENON_API void update_loss_scale(const Stream& stream, const Tensor& overflow, const Tensor& scale,
                                 const Tensor& streaks, std::int64_t grow_every = 1000,
                                 double growth = 2, std::int64_t shrink_every = 2,
                                 double shrinkage = 0.8);

}  // namespace tenon::ops
