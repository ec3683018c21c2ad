// The wrappers of the gradients, losses and optimiser steps.
#include <limits>

#include "operators/ops/ids.hpp"
#include "operators/ops/operands.hpp"
#include "tenon/training.hpp"
#include "tenon/transfer.hpp"

namespace tenon::ops {
namespace {

using namespace detail;

Tensor gelu_slope(std::string_view op, const Stream& stream, const Tensor& x,
                  const Tensor& grad_out, const Tensor& out, bool by_tanh) {
  require(op, {{"x", x}, {"grad_out", grad_out}});
  Tensor result = output(op, stream, out, x.shape(), x.dtype());
  dispatch(stream, {op}, schemas::gelu_backward::schema, {&x, &grad_out, &result}, {by_tanh});
  return result;
}

tenon_scalar classes(const Tensor& logits, std::int64_t class_count) {
  return integer(class_count != 0 ? class_count : logits.extent(-1));
}

// What each row's CTC loss counts for in the mean.
Tensor ctc_mean_scale(const Stream& stream, const Tensor& label_lengths, const Tensor& weights) {
  const Tensor one = full(stream, {}, 1);
  const Tensor lengths = maximum(stream, cast(stream, label_lengths, DType::f32), one);
  if (!weights) {
    return divide(stream, one, affine(stream, lengths, static_cast<double>(lengths.extent(0))));
  }
  const Tensor tiny = full(stream, {}, std::numeric_limits<float>::min());
  const Tensor total = maximum(stream, sum(stream, weights, 0), tiny);
  return divide(stream, weights, multiply(stream, lengths, total));
}

}  // namespace

Tensor gelu_backward(const Stream& stream, const Tensor& x, const Tensor& grad_out,
                     const Tensor& out) {
  return gelu_slope("gelu_backward", stream, x, grad_out, out, false);
}

Tensor gelu_tanh_backward(const Stream& stream, const Tensor& x, const Tensor& grad_out,
                          const Tensor& out) {
  return gelu_slope("gelu_tanh_backward", stream, x, grad_out, out, true);
}

Tensor layer_norm_backward(const Stream& stream, const Tensor& x, const Tensor& weight,
                           const Tensor& grad_out, const Tensor& grad_weight,
                           const Tensor& grad_bias, double epsilon, const Tensor& out) {
  constexpr std::string_view op = "layer_norm_backward";
  require(op, {{"x", x}, {"grad_out", grad_out}}, 1);
  if (grad_out.shape() != x.shape()) {
    refuse_operands(op, "grad_out must have the shape of x", {{"x", x}, {"grad_out", grad_out}});
  }
  const Shape folded = as_rows(x.shape());
  Written result(stream, output(op, stream, out, x.shape(), x.dtype()), folded);
  const Tensor rows = shaped(stream, x, folded);
  const Tensor grad_rows = shaped(stream, grad_out, folded);
  dispatch(stream,
           {op,
            "x, grad_out and out [..., N], and weight, grad_weight and grad_bias [N]",
            {{"x", x},
             {"weight", weight},
             {"grad_out", grad_out},
             {"out", out},
             {"grad_weight", grad_weight},
             {"grad_bias", grad_bias}}},
           schemas::layer_norm_backward::schema,
           {&rows, &weight, &grad_rows, result.operand(), &grad_weight, &grad_bias}, {},
           {real(epsilon)});
  return result.finish();
}

void cross_entropy_rows(const Stream& stream, const Tensor& logits, const Tensor& labels,
                        const Tensor& row_max, const Tensor& row_sum, const Tensor& label_logit,
                        std::int32_t ignore_index, std::int64_t class_offset,
                        std::int64_t class_count) {
  require("cross_entropy_rows", {{"logits", logits}}, 2);
  const Tensor ids = narrowed_labels("cross_entropy_rows", stream, labels, ignore_index);
  dispatch(stream, schemas::cross_entropy_rows::schema,
           {&logits, &ids, &row_max, &row_sum, &label_logit}, {},
           {integer(class_offset), classes(logits, class_count), integer(ignore_index)});
}

Tensor cross_entropy_backward(const Stream& stream, const Tensor& logits, const Tensor& labels,
                              const Tensor& logsumexp, const Tensor& row_scale,
                              std::int32_t ignore_index, std::int64_t class_offset,
                              std::int64_t class_count, const Tensor& out) {
  require("cross_entropy_backward", {{"logits", logits}}, 2);
  Tensor result = output("cross_entropy_backward", stream, out, logits.shape(), logits.dtype());
  const Tensor ids = narrowed_labels("cross_entropy_backward", stream, labels, ignore_index);
  dispatch(stream, schemas::cross_entropy_backward::schema,
           {&logits, &ids, &logsumexp, &row_scale, &result}, {},
           {integer(class_offset), classes(logits, class_count), integer(ignore_index)});
  return result;
}

Tensor ctc_loss(const Stream& stream, const Tensor& log_probs, const Tensor& labels,
                const Tensor& input_lengths, const Tensor& label_lengths, const Tensor& grad,
                LossReduction reduction, std::int64_t blank, bool zero_infinity,
                const Tensor& row_weights) {
  require("ctc_loss", {{"log_probs", log_probs}, {"label_lengths", label_lengths}}, 1);
  const Shape rows{log_probs.extent(0)};
  if (label_lengths.shape() != rows || !is_among(hal::dtypes::indices, label_lengths.dtype()) ||
      (row_weights && (row_weights.shape() != rows || row_weights.dtype() != DType::f32))) {
    refuse_operands(
        "ctc_loss",
        "for log_probs [B, T, C], label_lengths must be i32 or i64 [B], and row_weights f32 [B]",
        {{"log_probs", log_probs}, {"label_lengths", label_lengths}, {"row_weights", row_weights}});
  }
  const Tensor scale = reduction == LossReduction::mean
                           ? ctc_mean_scale(stream, label_lengths, row_weights)
                           : row_weights;
  Tensor losses = empty(stream, {log_probs.extent(0)});
  // A negative label would pass for padding.
  const Tensor ids = narrowed("ctc_loss", stream, {"labels", labels}, INT32_MAX);
  const Tensor frames = narrowed("ctc_loss", stream, {"input_lengths", input_lengths});
  const Tensor lengths = narrowed("ctc_loss", stream, {"label_lengths", label_lengths});
  dispatch(stream, schemas::ctc_loss::schema,
           {&log_probs, &ids, &frames, &lengths, &scale, &losses, &grad}, {zero_infinity},
           {integer(blank)});
  if (scale) multiply(stream, losses, scale, losses);
  return reduction == LossReduction::none ? losses : sum(stream, losses, 0);
}

void adamw(const Stream& stream, const Tensor& parameter, const Tensor& grad, const Tensor& mean,
           const Tensor& variance, const Tensor& learning_rate, const Tensor& step,
           double weight_decay, double beta1, double beta2, double epsilon,
           const Tensor& grad_scale, const Tensor& skip) {
  dispatch(stream, schemas::adamw::schema,
           {&grad, &learning_rate, &step, &grad_scale, &skip, &parameter, &mean, &variance}, {},
           {real(beta1), real(beta2), real(epsilon), real(weight_decay)});
}

void unscale(const Stream& stream, const Tensor& grad, const Tensor& scale,
             const Tensor& overflow) {
  dispatch(stream, schemas::unscale::schema, {&scale, &grad, &overflow});
}

void update_loss_scale(const Stream& stream, const Tensor& overflow, const Tensor& scale,
                       const Tensor& streaks, std::int64_t grow_every, double growth,
                       std::int64_t shrink_every, double shrinkage) {
  dispatch(stream, schemas::update_loss_scale::schema, {&overflow, &scale, &streaks}, {},
           {integer(grow_every), real(growth), integer(shrink_every), real(shrinkage)});
}

}  // namespace tenon::ops
