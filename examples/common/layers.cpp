#include "common/layers.hpp"

#include "tenon/transfer.hpp"

namespace tenon::examples {
namespace {

Tensor as_rows(const Stream& stream, const Tensor& x) {
  return tenon::reshape(stream, x, {-1, x.extent(-1)});
}

Tensor split_heads(const Stream& stream, const Tensor& x, std::int64_t heads) {
  return tenon::reshape(stream, x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads});
}

Tensor join_heads(const Tensor& x) {
  return x.view({x.extent(0), x.extent(1), x.extent(2) * x.extent(3)});
}

Tensor empty_like(const Stream& stream, const Tensor& x) {
  return empty(stream, x.shape(), x.dtype());
}

}  // namespace

Variable add(Tape& tape, const Variable& a, const Variable& b) {
  Tensor result = empty_like(tape.stream(), a.value);
  ops::add(tape.stream(), a.value, b.value, result);
  const auto backward = [to_a = a.gradient, to_b = b.gradient, b_shape = b.value.shape(),
                         b_count = b.value.element_count()](const Stream& stream,
                                                            const Tensor& grad) {
    if (to_b && b_shape == grad.shape()) {
      to_b.add(stream, to_a ? clone(stream, grad) : grad);
    } else if (to_b) {
      const Tensor repeats = tenon::reshape(stream, grad, {-1, b_count});
      to_b.add(stream, ops::sum(stream, repeats, 0).view(b_shape));
    }
    to_a.add(stream, grad);
  };
  return tape.record(std::move(result), {a.gradient, b.gradient}, backward);
}

Variable reshape(Tape& tape, const Variable& x, const Shape& shape) {
  const auto backward = [to_x = x.gradient, before = x.value.shape()](const Stream& stream,
                                                                      const Tensor& grad) {
    to_x.add(stream, tenon::reshape(stream, grad, before));
  };
  return tape.record(tenon::reshape(tape.stream(), x.value, shape), {x.gradient}, backward);
}

Variable linear(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias) {
  const auto backward = [x, weight, bias](const Stream& stream, const Tensor& grad) {
    const Tensor rows = as_rows(stream, grad);
    if (x.gradient) x.gradient.add(stream, ops::matmul(stream, grad, weight.value));
    if (weight.gradient) {
      const Tensor part = empty(stream, weight.value.shape(), weight.gradient.dtype());
      ops::matmul(stream, rows.transpose(0, 1), as_rows(stream, x.value), {}, part);
      weight.gradient.add(stream, part);
    }
    if (bias.gradient) bias.gradient.add(stream, ops::sum(stream, rows, 0));
  };
  return tape.record(ops::linear(tape.stream(), x.value, weight.value, bias.value),
                     {x.gradient, weight.gradient, bias.gradient}, backward);
}

Variable embedding(Tape& tape, const Variable& table, const Tensor& ids, std::int64_t padding_id) {
  const auto backward = [table, ids, padding_id](const Stream& stream, const Tensor& grad) {
    // A table that is also the head's weight has a gradient already, and the rows go into that.
    Tensor sum = table.gradient.take();
    if (!sum) sum = full(stream, table.value.shape(), 0, table.gradient.dtype());
    ops::scatter_add(stream, grad, ids, sum, padding_id);
    table.gradient.add(stream, sum);
  };
  return tape.record(ops::gather(tape.stream(), table.value, ids), {table.gradient}, backward);
}

Variable layer_norm(Tape& tape, const Variable& x, const Variable& weight, const Variable& bias,
                    double epsilon) {
  const auto backward = [x, weight, bias, epsilon](const Stream& stream, const Tensor& grad) {
    const Tensor grad_weight = empty(stream, weight.value.shape());
    const Tensor grad_bias = empty(stream, weight.value.shape());
    x.gradient.add(stream, ops::layer_norm_backward(stream, x.value, weight.value, grad,
                                                    grad_weight, grad_bias, epsilon));
    weight.gradient.add(stream, grad_weight);
    bias.gradient.add(stream, grad_bias);
  };
  return tape.record(ops::layer_norm(tape.stream(), x.value, weight.value, bias.value, epsilon),
                     {x.gradient, weight.gradient, bias.gradient}, backward);
}

Variable gelu(Tape& tape, const Variable& x) {
  const auto backward = [x](const Stream& stream, const Tensor& grad) {
    x.gradient.add(stream, ops::gelu_backward(stream, x.value, grad, grad));
  };
  return tape.record(ops::gelu(tape.stream(), x.value), {x.gradient}, backward);
}

Variable attention(Tape& tape, const Variable& query, const Variable& key, const Variable& value,
                   std::int64_t heads, bool causal, const Tensor& key_lengths) {
  const Tensor q = split_heads(tape.stream(), query.value, heads);
  const Tensor k = split_heads(tape.stream(), key.value, heads);
  const Tensor v = split_heads(tape.stream(), value.value, heads);
  const Tensor logsumexp =
      tape.training() ? empty(tape.stream(), {q.extent(0), heads, q.extent(1)}) : Tensor{};
  const auto options = ops::AttentionOptions().causal(causal).key_lengths(key_lengths);
  const Tensor out = ops::attention(tape.stream(), q, k, v, options, logsumexp);
  const auto backward = [=, to_query = query.gradient, to_key = key.gradient,
                         to_value = value.gradient](const Stream& stream, const Tensor& grad) {
    const Tensor grad_q = empty_like(stream, q);
    const Tensor grad_k = empty_like(stream, k);
    const Tensor grad_v = empty_like(stream, v);
    ops::attention_backward(stream, q, k, v, out, logsumexp, split_heads(stream, grad, heads),
                            grad_q, grad_k, grad_v, options);
    to_query.add(stream, join_heads(grad_q));
    to_key.add(stream, join_heads(grad_k));
    to_value.add(stream, join_heads(grad_v));
  };
  return tape.record(join_heads(out), {query.gradient, key.gradient, value.gradient}, backward);
}

Tensor head_loss(Tape& tape, const Variable& hidden, const Variable& weight, const Variable& bias,
                 const Tensor& labels, const Tensor& loss_scale, HeadOptions options) {
  const Stream& stream = tape.stream();
  options.bias(bias.value);
  if (hidden.value.dtype() != DType::f32) options.rounding(ops::Rounding::any);
  if (!tape.training()) {
    return fused_head(stream, hidden.value, weight.value, labels, options).loss();
  }
  const HeadResult result =
      fused_head_backward(stream, hidden.value, weight.value, labels, options, loss_scale);
  hidden.gradient.add(stream, result.grad_hidden());
  weight.gradient.add(stream, result.grad_weight());
  bias.gradient.add(stream, result.grad_bias());
  return result.loss();
}

Tensor unless_nan(const Stream& stream, const Tensor& scores, const Tensor& chosen) {
  const Tensor most = ops::max(stream, scores, -1);
  return ops::select(stream, ops::equal(stream, most, most), chosen,
                     full(stream, {}, -1, DType::i32));
}

}  // namespace tenon::examples
