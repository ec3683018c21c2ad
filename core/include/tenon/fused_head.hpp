// A model's output layer and its cross entropy as one operation, in which the logits of all tokens
// never exist together. It is made of standard operators, so every device has it; it never waits
// on one rank, and a graph can capture it.
#pragma once

#include <cstdint>
#include <memory>

#include "tenon/communicator.hpp"
#include "tenon/rounding.hpp"
#include "tenon/training.hpp"

namespace tenon {

namespace detail {
struct HeadSettings;
struct HeadOutputs;
class HeadRun;
}  // namespace detail

class TENON_API HeadOptions {
 public:
  // [V], added to the logits.
  HeadOptions& bias(const Tensor& bias);
  // f32, with the labels' shape. They multiply the tokens' losses, and leave the count as it is.
  HeadOptions& token_weights(const Tensor& weights);
  // Tokens with this label are not counted and have no effect, even as NaN. Default -100.
  HeadOptions& ignore_index(std::int32_t label);
  // Default: the mean over the counted tokens, which is 0 if there are none.
  HeadOptions& reduction(ops::LossReduction reduction);
  // The most memory for logits, which sets how many tokens are taken at once. Default 96 MiB.
  HeadOptions& workspace_bytes(std::uint64_t bytes);
  // What its three products may do; in two of them the first operand is the logits' f32 gradient.
  // Default: exact.
  HeadOptions& rounding(ops::Rounding rounding);

  // This rank's weight and bias are the classes from `first_class` on, of `class_count`; all ranks
  // have the same tokens. Every rank gets the whole loss and the whole gradient for `hidden`.
  HeadOptions& split_vocabulary(const Communicator& ranks, std::int64_t first_class,
                                std::int64_t class_count);
  // Each rank has its own tokens. The count, and a summed or mean loss, are those of all ranks; the
  // gradients for weight and bias are this rank's share, and add up to the whole.
  HeadOptions& split_tokens(const Communicator& ranks);

 private:
  friend class detail::HeadRun;
  std::shared_ptr<const detail::HeadSettings> settings_;
};

class TENON_API HeadResult {
 public:
  // f32: a scalar, or with no reduction one for each label.
  Tensor loss() const;
  // An f32 scalar: the tokens that are not ignored.
  Tensor count() const;

  // The gradients have their operands' shapes, and are empty unless fused_head_backward gave this.
  // In the dtype of `hidden`.
  Tensor grad_hidden() const;
  // These two are f32. The second is empty without a bias.
  Tensor grad_weight() const;
  Tensor grad_bias() const;

 private:
  friend class detail::HeadRun;
  HeadResult() = default;
  std::shared_ptr<const detail::HeadOutputs> outputs_;
};

// The loss of `hidden` [..., H] times the transpose of `weight` [V, H], for the `labels` [...].
// Pass a weight that is stored [H, V] as `weight.transpose(0, 1)`: nothing is copied, and its
// gradient is stored the same way. A label out of range is reported by the stream's next wait.
TENON_API HeadResult fused_head(const Stream& stream, const Tensor& hidden, const Tensor& weight,
                                const Tensor& labels, const HeadOptions& options = {});

// The loss and its gradients, in one pass. `grad_loss` is f32 and has the loss's shape, or is a
// scalar such as the loss scale; empty means 1.
TENON_API HeadResult fused_head_backward(const Stream& stream, const Tensor& hidden,
                                         const Tensor& weight, const Tensor& labels,
                                         const HeadOptions& options = {},
                                         const Tensor& grad_loss = {});

}  // namespace tenon
