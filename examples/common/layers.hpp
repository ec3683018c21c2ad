// Layers with their backward passes. Each result has the dtype of the layer's first input.
#pragma once

#include <cstdint>

#include "common/tape.hpp"
#include "tenon/fused_head.hpp"

namespace tenon::examples {

// `b` has the shape of `a`, or of its last axes, as a table of positions does.
Variable add(Tape& tape, const Variable& a, const Variable& b);

Variable reshape(Tape& tape, const Variable& x, const Shape& shape);

// `weight` is [outputs, inputs].
Variable linear(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias = {});

// The rows of `table` that the i32 `ids` name. Row `padding_id` gets no gradient.
Variable embedding(Tape& tape, const Variable& table, const Tensor& ids,
                   std::int64_t padding_id = INT64_MIN);

Variable layer_norm(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias,
                    double epsilon = 1e-5);

Variable gelu(Tape& tape, const Variable& x);

// `query` is [B, Q, heads * D], and `key` and `value` are [B, K, heads * D]. Row b sees its first
// `key_lengths[b]` keys.
Variable attention(Tape& tape, const Variable& query, const Variable& key, const Variable& value,
                   std::int64_t heads, bool causal, const Tensor& key_lengths = {});

// The output layer with its cross entropy; `weight` is [classes, inputs]. Gives the loss. In
// training it also starts the backward pass, with `loss_scale` (or 1) as the loss's gradient.
Tensor head_loss(Tape& tape, const Variable& hidden, const Variable& weight, const Variable& bias,
                 const Tensor& labels, const Tensor& loss_scale = {}, HeadOptions options = {});

// `chosen` has an index for each row of `scores`. This gives -1 instead for a row with any NaN,
// which `argmax` and `sample` pass over.
Tensor unless_nan(const Stream& stream, const Tensor& scores, const Tensor& chosen);

}  // namespace tenon::examples
