#include "tenon/fused_head.hpp"

#include <algorithm>

#include "operators/ops/ids.hpp"
#include "operators/ops/operands.hpp"
#include "operators/tensor/tensor_state.hpp"
#include "support/unshared.hpp"
#include "tenon/trace.hpp"
#include "tenon/transfer.hpp"

namespace tenon {
namespace detail {

struct HeadSettings {
  Tensor bias;
  Tensor token_weights;
  std::int32_t ignore_index = -100;
  ops::LossReduction reduction = ops::LossReduction::mean;
  std::uint64_t workspace_bytes = std::uint64_t{96} << 20;
  ops::Rounding rounding = ops::Rounding::exact;
  Communicator vocabulary_ranks;
  std::int64_t first_class = 0;
  std::int64_t class_count = 0;  // 0 until the vocabulary is split
  Communicator token_ranks;
};

struct HeadOutputs {
  Tensor loss;
  Tensor count;
  Tensor grad_hidden;
  Tensor grad_weight;
  Tensor grad_bias;
};

// One call of the head. All that has a row per token is flattened to [N, ...].
class HeadRun {
 public:
  HeadRun(const Stream& stream, const Tensor& hidden, const Tensor& weight, const Tensor& labels,
          const HeadOptions& options)
      : stream_(stream),
        settings_(options.settings_ ? *options.settings_ : HeadSettings{}),
        copies_chunks_(stream.device().has(Trait::slow_offset_views)),
        weight_(weight) {
    check(hidden, labels);
    hidden_shape_ = hidden.shape();
    label_shape_ = labels.shape();
    tokens_ = labels.element_count();
    if (settings_.class_count == 0) settings_.class_count = weight.extent(0);
    hidden_ = at_start(shaped(stream, hidden, as_rows(hidden.shape())));
    weight_ = weight_is_transposed() ? at_start(weight.transpose(0, 1)).transpose(0, 1)
                                     : at_start(weight);
    settings_.bias = at_start(settings_.bias);
    labels_ = per_token(narrowed_labels(op, stream, labels, settings_.ignore_index));
    ignored_ = ops::equal(stream, labels_, full(stream, {}, settings_.ignore_index, DType::i32));
    zero_ = full(stream, {}, 0);
    count_tokens();
  }

  // Makes `finish` give gradients too.
  void want_gradients(const Tensor& grad_loss) {
    row_scale_ = full(stream_, {tokens_}, 1);
    if (grad_loss) {
      const bool by_token =
          settings_.reduction == ops::LossReduction::none && grad_loss.shape() == label_shape_;
      if (!by_token && grad_loss.rank() != 0) {
        refuse_operands(op, "grad_loss must be a scalar, or have the loss's shape",
                        {{"grad_loss", grad_loss}});
      }
      copy(stream_, by_token ? per_token(grad_loss) : grad_loss, row_scale_);
    }
    if (settings_.token_weights) {
      ops::multiply(stream_, row_scale_, per_token(settings_.token_weights), row_scale_);
    }
    if (divisor_) ops::divide(stream_, row_scale_, divisor_, row_scale_);

    // Parts of the vocabulary give partial sums, which are added before they are rounded.
    const bool partial = settings_.vocabulary_ranks.size() > 1;
    out_.grad_hidden = empty(stream_, hidden_.shape(), partial ? DType::f32 : hidden_.dtype());
    out_.grad_weight = weight_is_transposed()
                           ? empty(stream_, {weight_.extent(1), weight_.extent(0)}).transpose(0, 1)
                           : empty(stream_, weight_.shape());
    if (tokens_ == 0) fill(stream_, out_.grad_weight, 0);
    if (settings_.bias) out_.grad_bias = full(stream_, settings_.bias.shape(), 0);
  }

  HeadResult finish() {
    const trace::Span span(op);
    losses_ = empty(stream_, {tokens_});
    const std::int64_t chunk = chunk_tokens();
    Tensor workspace = empty(stream_, {std::min(chunk, tokens_), weight_.extent(0)});
    for (begin_ = 0; begin_ < tokens_; begin_ = end_) {
      end_ = std::min(begin_ + chunk, tokens_);
      run_chunk(workspace.slice(0, 0, end_ - begin_));
    }
    workspace = {};
    out_.loss = reduced_loss();
    if (out_.grad_hidden) {
      settings_.vocabulary_ranks.all_reduce(stream_, out_.grad_hidden);
      out_.grad_hidden = cast(stream_, out_.grad_hidden, hidden_.dtype()).view(hidden_shape_);
    }
    HeadResult result;
    result.outputs_ = std::make_shared<HeadOutputs>(std::move(out_));
    return result;
  }

 private:
  static constexpr std::string_view op = "fused_head";

  void check(const Tensor& hidden, const Tensor& labels) const {
    require(op, {{"hidden", hidden}, {"weight", weight_}}, 1);
    require(op, {{"labels", labels}});
    const Tensor& bias = settings_.bias;
    const Tensor& weights = settings_.token_weights;
    const auto expect = [&](bool holds, const std::string& requirement) {
      if (holds) return;
      refuse_operands(op, requirement,
                      {{"hidden", hidden},
                       {"weight", weight_},
                       {"labels", labels},
                       {"bias", bias},
                       {"token_weights", weights}});
    };
    expect(is_float(hidden.dtype()) && is_float(weight_.dtype()),
           "hidden and weight must be f16, bf16 or f32");
    expect(weight_.rank() == 2 && weight_.extent(1) == hidden.extent(-1),
           "weight must be [V, H] for hidden [..., H]; pass [H, V] as weight.transpose(0, 1)");
    expect(is_among(hal::dtypes::indices, labels.dtype()) &&
               labels.shape() == axes(hidden.shape(), 0, hidden.shape().size() - 1),
           "labels must be i32 or i64, one for each row of hidden");
    for (const Tensor& tensor : {hidden, weight_, labels, bias, weights}) {
      expect(!tensor || (!tensor.is_pinned() && tensor.device() == stream_.device()),
             "every tensor must be in the memory of the stream's device; tenon::clone copies one "
             "there");
    }
    expect((!bias || is_float(bias.dtype())) && (!weights || is_float(weights.dtype())),
           "bias and token_weights must be f16, bf16 or f32");
    expect(!bias || bias.shape() == Shape{weight_.extent(0)}, "bias must be [V]");
    expect(!weights || weights.shape() == labels.shape(), "token_weights must match the labels");
    expect(settings_.class_count == 0 ||
               weight_.extent(0) <= settings_.class_count - settings_.first_class,
           "from class " + std::to_string(settings_.first_class) + " on, weight goes past the " +
               std::to_string(settings_.class_count) + " classes");
  }

  // The caller's own views may have offsets too.
  Tensor at_start(const Tensor& tensor) const {
    return copies_chunks_ && tensor && state_of(tensor).offset != 0 ? clone(stream_, tensor)
                                                                    : tensor;
  }

  Tensor per_token(const Tensor& tensor) const {
    return at_start(shaped(stream_, tensor, {tokens_}));
  }

  bool weight_is_transposed() const {
    return !weight_.is_contiguous() && weight_.strides()[0] == 1;
  }

  void count_tokens() {
    const Tensor one = full(stream_, {}, 1);
    out_.count = ops::sum(stream_, ops::select(stream_, ignored_, zero_, one), 0);
    settings_.token_ranks.all_reduce(stream_, out_.count);
    if (settings_.reduction == ops::LossReduction::mean) {
      divisor_ = ops::maximum(stream_, out_.count, one);
    }
  }

  // The fewest chunks that the workspace allows, evened out. Ranks must agree on them, so they go
  // by the mean share of the vocabulary.
  std::int64_t chunk_tokens() const {
    const std::int64_t ranks = settings_.vocabulary_ranks.size();
    const std::int64_t columns = std::max<std::int64_t>(1, (settings_.class_count - 1) / ranks + 1);
    const auto most = static_cast<std::int64_t>(
        std::max<std::uint64_t>(1, settings_.workspace_bytes / sizeof(float) / columns));
    if (tokens_ <= most) return most;
    const std::int64_t chunks = (tokens_ - 1) / most + 1;
    const std::int64_t even = (tokens_ - 1) / chunks + 1;
    constexpr std::int64_t tile = 32;  // matrix kernels work on whole tiles
    return std::min(most, (even + tile - 1) / tile * tile);
  }

  bool chunk_needs_copy() const { return copies_chunks_ && begin_ > 0; }

  // The present chunk's rows of `whole`. Where offset views are slow, only a copy sees the offset.
  Tensor chunk_of(const Tensor& whole) const {
    const Tensor part = whole.slice(0, begin_, end_);
    return chunk_needs_copy() ? clone(stream_, part) : part;
  }

  // Has `write` fill the present chunk's rows of `whole`.
  template <typename Write>
  void write_chunk(const Tensor& whole, Write write) const {
    const Tensor part = whole.slice(0, begin_, end_);
    const Tensor target = chunk_needs_copy() ? empty(stream_, part.shape(), part.dtype()) : part;
    write(target);
    if (chunk_needs_copy()) copy(stream_, target, part);
  }

  void run_chunk(const Tensor& logits) {
    const std::int64_t rows = end_ - begin_;
    const Tensor labels = chunk_of(labels_);
    // NaN in an ignored row would reach the weight's gradient, as 0 times NaN.
    const Tensor hidden = ops::select(stream_, chunk_of(ignored_).view({rows, 1}),
                                      cast(stream_, zero_, hidden_.dtype()), chunk_of(hidden_));
    ops::linear(stream_, hidden, weight_, settings_.bias, logits, settings_.rounding);

    Tensor row_max = empty(stream_, {rows});
    const Tensor row_sum = empty(stream_, {rows});
    const Tensor label_logit = empty(stream_, {rows});
    // A bad label is reported as the head's, with its row among all the tokens.
    const Wording wording{.call = op, .first_row = begin_};
    const std::initializer_list<tenon_scalar> classes{integer(settings_.first_class),
                                                      integer(settings_.class_count),
                                                      integer(settings_.ignore_index)};
    dispatch(stream_, wording, schemas::cross_entropy_rows::schema,
             {&logits, &labels, &row_max, &row_sum, &label_logit}, {}, classes);
    if (const Communicator& ranks = settings_.vocabulary_ranks; ranks.size() > 1) {
      const Tensor own_max = std::exchange(row_max, clone(stream_, row_max));
      ranks.all_reduce(stream_, row_max, ReduceOp::max);
      const Tensor shift = ops::exp(stream_, ops::subtract(stream_, own_max, row_max));
      ops::multiply(stream_, row_sum, shift, row_sum);
      ranks.all_reduce(stream_, row_sum);
      ranks.all_reduce(stream_, label_logit);
    }
    const Tensor logsumexp = ops::add(stream_, ops::log(stream_, row_sum), row_max);
    write_chunk(losses_, [&](const Tensor& target) {
      ops::subtract(stream_, logsumexp, label_logit, target);
    });
    if (!row_scale_) return;

    const Tensor row_scale = chunk_of(row_scale_);
    dispatch(stream_, wording, schemas::cross_entropy_backward::schema,
             {&logits, &labels, &logsumexp, &row_scale, &logits}, {}, classes);
    write_chunk(out_.grad_hidden, [&](const Tensor& target) {
      ops::matmul(stream_, logits, weight_, {}, target, settings_.rounding);
    });
    if (weight_is_transposed()) {
      add_product(hidden, logits, out_.grad_weight.transpose(0, 1));
    } else {
      add_product(logits, hidden, out_.grad_weight);
    }
    if (out_.grad_bias) {
      ops::add(stream_, out_.grad_bias, ops::sum(stream_, logits, 0), out_.grad_bias);
    }
  }

  // Adds the transpose of `a` times `b` to `total`, which the first chunk starts.
  void add_product(const Tensor& a, const Tensor& b, const Tensor& total) const {
    if (begin_ == 0) {
      ops::matmul(stream_, a.transpose(0, 1), b, {}, total, settings_.rounding);
    } else {
      ops::matmul_add(stream_, a.transpose(0, 1), b, total, settings_.rounding);
    }
  }

  Tensor reduced_loss() const {
    if (settings_.token_weights) {
      ops::multiply(stream_, losses_, per_token(settings_.token_weights), losses_);
    }
    ops::select(stream_, ignored_, zero_, losses_, losses_);
    if (settings_.reduction == ops::LossReduction::none) return losses_.view(label_shape_);
    Tensor loss = ops::sum(stream_, losses_, 0);
    settings_.token_ranks.all_reduce(stream_, loss);
    if (divisor_) ops::divide(stream_, loss, divisor_, loss);
    return loss;
  }

  const Stream& stream_;
  HeadSettings settings_;
  bool copies_chunks_;
  Shape hidden_shape_;
  Shape label_shape_;
  std::int64_t tokens_ = 0;
  std::int64_t begin_ = 0;  // of the present chunk
  std::int64_t end_ = 0;
  Tensor weight_;
  Tensor hidden_;
  Tensor labels_;
  Tensor ignored_;
  Tensor zero_;
  Tensor divisor_;    // empty unless the loss is a mean
  Tensor row_scale_;  // the gradient of each token's loss; empty if no gradients are wanted
  Tensor losses_;
  HeadOutputs out_;
};

}  // namespace detail

using detail::unshared;

HeadOptions& HeadOptions::bias(const Tensor& bias) {
  unshared(settings_).bias = bias;
  return *this;
}

HeadOptions& HeadOptions::token_weights(const Tensor& weights) {
  unshared(settings_).token_weights = weights;
  return *this;
}

HeadOptions& HeadOptions::ignore_index(std::int32_t label) {
  unshared(settings_).ignore_index = label;
  return *this;
}

HeadOptions& HeadOptions::reduction(ops::LossReduction reduction) {
  unshared(settings_).reduction = reduction;
  return *this;
}

HeadOptions& HeadOptions::workspace_bytes(std::uint64_t bytes) {
  unshared(settings_).workspace_bytes = bytes;
  return *this;
}

HeadOptions& HeadOptions::rounding(ops::Rounding rounding) {
  unshared(settings_).rounding = rounding;
  return *this;
}

HeadOptions& HeadOptions::split_vocabulary(const Communicator& ranks, std::int64_t first_class,
                                           std::int64_t class_count) {
  if (first_class < 0 || class_count < 1 || first_class > class_count) {
    throw Error(ErrorCode::invalid_argument, "split_vocabulary: there is no class " +
                                                 std::to_string(first_class) + " among " +
                                                 std::to_string(class_count));
  }
  detail::HeadSettings& settings = unshared(settings_);
  settings.vocabulary_ranks = ranks;
  settings.first_class = first_class;
  settings.class_count = class_count;
  return *this;
}

HeadOptions& HeadOptions::split_tokens(const Communicator& ranks) {
  unshared(settings_).token_ranks = ranks;
  return *this;
}

Tensor HeadResult::loss() const { return outputs_->loss; }
Tensor HeadResult::count() const { return outputs_->count; }
Tensor HeadResult::grad_hidden() const { return outputs_->grad_hidden; }
Tensor HeadResult::grad_weight() const { return outputs_->grad_weight; }
Tensor HeadResult::grad_bias() const { return outputs_->grad_bias; }

HeadResult fused_head(const Stream& stream, const Tensor& hidden, const Tensor& weight,
                      const Tensor& labels, const HeadOptions& options) {
  return detail::HeadRun(stream, hidden, weight, labels, options).finish();
}

HeadResult fused_head_backward(const Stream& stream, const Tensor& hidden, const Tensor& weight,
                               const Tensor& labels, const HeadOptions& options,
                               const Tensor& grad_loss) {
  detail::HeadRun run(stream, hidden, weight, labels, options);
  run.want_gradients(grad_loss);
  return run.finish();
}

}  // namespace tenon
