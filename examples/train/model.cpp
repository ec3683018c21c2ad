#include "model.hpp"

#include <cmath>

#include "common/layers.hpp"
#include "tenon/transfer.hpp"

namespace tenon::examples {
namespace {

constexpr std::int64_t vocabulary = 256;
constexpr std::int64_t embedding_width = 32;
constexpr double sample_temperature = 0.8;

}  // namespace

ByteModel::ByteModel(Parameters& parameters, const TrainSettings& settings,
                     const Communicator& ranks)
    : stream_(parameters.stream()), ranks_(ranks) {
  if (settings.parallel == "vocab") {
    head_rows_ = {.begin = vocabulary * ranks.rank() / ranks.size(),
                  .end = vocabulary * (ranks.rank() + 1) / ranks.size(),
                  .total = vocabulary};
    head_options_.split_vocabulary(ranks, head_rows_->begin, vocabulary);
  } else {
    head_options_.split_tokens(ranks);
  }

  const Tensor random = ops::random_state(stream_, settings.seed);
  const auto normal = [&](std::int64_t rows, std::int64_t columns, double gain) {
    Tensor matrix = empty(stream_, {rows, columns});
    ops::fill_normal(stream_, random, matrix, 0, gain / std::sqrt(static_cast<double>(columns)));
    return matrix;
  };
  const std::int64_t hidden = settings.hidden;
  embedding_ = parameters.add("embedding", normal(vocabulary, embedding_width, 1));
  hidden_weight_ =
      parameters.add("hidden.weight", normal(hidden, settings.context * embedding_width, 1));
  norm_weight_ = parameters.add("norm.weight", full(stream_, {hidden}, 1));
  norm_bias_ = parameters.add("norm.bias", full(stream_, {hidden}, 0));
  // Small, so that the first guesses are nearly uniform.
  head_weight_ = parameters.add("head.weight", normal(vocabulary, hidden, 0.1), head_rows_);
  head_bias_ = parameters.add("head.bias", full(stream_, {vocabulary}, 0), head_rows_);
}

Variable ByteModel::features(Tape& tape, const Tensor& contexts) const {
  Variable x = embedding(tape, embedding_, contexts);
  x = reshape(tape, x, {contexts.extent(0), contexts.extent(1) * embedding_width});
  x = linear(tape, x, hidden_weight_);
  return gelu(tape, layer_norm(tape, x, norm_weight_, norm_bias_));
}

Tensor ByteModel::loss(Tape& tape, const Tensor& contexts, const Tensor& next,
                       const Tensor& loss_scale) const {
  return head_loss(tape, features(tape, contexts), head_weight_, head_bias_, next, loss_scale,
                   head_options_);
}

// A tensor of the head with every rank's rows.
Tensor ByteModel::whole(const Variable& part) const {
  if (!head_rows_) return part.value;
  Shape shape = part.value.shape();
  shape[0] = vocabulary;
  Tensor all = full(stream_, shape, 0, part.value.dtype());
  copy(stream_, part.value, all.slice(0, head_rows_->begin, head_rows_->end));
  ranks_.all_reduce(stream_, all);
  return all;
}

std::string ByteModel::generate(std::string_view prompt, std::int64_t length,
                                std::int64_t seed) const {
  const Tensor weight = whole(head_weight_);
  const Tensor bias = whole(head_bias_);
  const Tensor temperature = full(stream_, {1}, sample_temperature);
  const Tensor top_k = full(stream_, {1}, 0, DType::i32);
  const Tensor top_p = full(stream_, {1}, 0.95);
  const Tensor seeds = upload(stream_, std::array{seed}, {1});
  const Tensor counter = empty(stream_, {1}, DType::i64);

  // The text grows on the device, and the host reads it once.
  const auto context = static_cast<std::int64_t>(prompt.size());
  std::vector<std::int32_t> bytes(context + length);
  for (std::int64_t at = 0; at < context; ++at) bytes[at] = static_cast<unsigned char>(prompt[at]);
  const Tensor text = upload(stream_, bytes, {context + length});
  Tape tape(stream_, false);
  for (std::int64_t at = 0; at < length; ++at) {
    const Tensor window = clone(stream_, text.slice(0, at, at + context)).view({1, context});
    const Tensor logits = ops::linear(stream_, features(tape, window).value, weight, bias);
    fill(stream_, counter, static_cast<double>(at));
    const Tensor byte = ops::sample(stream_, logits, temperature, top_k, top_p, seeds, counter);
    copy(stream_, byte, text.slice(0, at + context, at + context + 1));
  }
  bytes = to_vector<std::int32_t>(stream_, text);
  return {bytes.begin() + context, bytes.end()};
}

}  // namespace tenon::examples
