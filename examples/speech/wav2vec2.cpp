// wav2vec2 with a CTC head. Padding does not change its output: the first norm takes its statistics
// over real frames, padded frames are zero for the position convolution, and keys are masked.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "alphabet.hpp"
#include "audio.hpp"
#include "common/layers.hpp"
#include "model.hpp"
#include "tenon/transfer.hpp"

namespace tenon::speech {
namespace {

constexpr std::int64_t window_seconds = 30;
constexpr std::int64_t largest_size = 1 << 20;

class Wav2Vec2 : public Model {
 public:
  explicit Wav2Vec2(const ModelSource& source)
      : stream_(source.stream),
        sample_rate_(feature_setting(source, "sampling_rate", 16000, 1000, 192000)),
        standardises_(source.preprocessor["do_normalize"].boolean_or(true)),
        layers_(source.config["num_hidden_layers"].integer(0, largest_size)),
        heads_(source.config["num_attention_heads"].integer(1, largest_size)),
        position_groups_(source.config["num_conv_pos_embedding_groups"].integer(1, largest_size)),
        epsilon_(source.config["layer_norm_eps"].number_or(1e-5)),
        reduction_(source.config["ctc_loss_reduction"].text_or("sum") == "mean"
                       ? ops::LossReduction::mean
                       : ops::LossReduction::sum),
        zero_infinity_(source.config["ctc_zero_infinity"].boolean_or(false)),
        alphabet_(source.folder, source.config["pad_token_id"]),
        weights_(stream_, source.folder, source.parameters,
                 [&](const std::string& name) {
                   return name.starts_with("lm_head.") ||
                          (!source.settings.freeze_encoder &&
                           name.starts_with("wav2vec2.encoder.layer"));
                 }),
        best_paths_(make_graph_cache(stream_, source.settings, [this](const Tensors& batch) {
          const Tensor scores = logits(batch);
          return Tensors{examples::unless_nan(stream_, scores, ops::argmax(stream_, scores))};
        })) {
    const hub::Json loss_blank = source.config["pad_token_id"];
    if (source.parameters != nullptr && loss_blank.integer_or(0) != alphabet_.blank()) {
      loss_blank.refuse("the tokenizer's pad_token is " + std::to_string(alphabet_.blank()) +
                        ", so training and decoding would have different blanks");
    }
    const bool has_bias = source.config["conv_bias"].boolean_or(false);
    for (const hub::Json& stride : source.config["conv_stride"].list()) {
      const std::string name = conv_name(convolutions_.size()) + "conv.";
      convolutions_.push_back({channels_last(stream_, weights_.at(name + "weight").value),
                               has_bias ? weights_.at(name + "bias").value : Tensor{},
                               stride.integer(1, largest_size)});
    }
    if (convolutions_.empty()) source.config["conv_stride"].refuse("it must list the strides");
    position_weight_ = position_weight();
    std::vector<std::int32_t> numbers(static_cast<std::size_t>(frames_after(window(), SIZE_MAX)));
    std::iota(numbers.begin(), numbers.end(), 0);
    frame_numbers_ = upload(stream_, numbers, {std::ssize(numbers)});
    const double usual = stream_.device().has(Trait::compiles_per_shape) ? 2 : 0.25;
    const double seconds =
        source.settings.bucket_seconds > 0 ? source.settings.bucket_seconds : usual;
    bucket_step_ = std::min<std::int64_t>(window(), std::llround(seconds * sample_rate_));
  }

  int sample_rate() const override { return sample_rate_; }
  std::int64_t window() const override { return window_seconds * sample_rate_; }
  const Weights& weights() const override { return weights_; }

  // Each bucket costs a graph, so there are only those that the lengths need, a tenth or more
  // apart.
  Collator collator(std::vector<std::int64_t> lengths) const override {
    std::ranges::sort(lengths, std::greater{});
    std::vector<std::int64_t> sizes;
    for (const std::int64_t length : lengths) {
      const std::int64_t steps = (std::max<std::int64_t>(length, 1) - 1) / bucket_step_ + 1;
      const std::int64_t size = std::min(steps * bucket_step_, window());
      if (sizes.empty() || size * 10 <= sizes.back() * 9) sizes.push_back(size);
    }
    return {.input_buckets = Buckets(sizes), .start_token = alphabet_.start_token()};
  }

  Example listen(std::vector<float> samples) const override {
    if (standardises_) standardise(samples);
    const std::int64_t length = std::ssize(samples);
    return {std::move(samples), frames_after(length, 1), frames_after(length, SIZE_MAX)};
  }

  std::vector<std::int32_t> spell(const std::string& text) const override {
    return alphabet_.spell(text);
  }

  // Each label takes a frame, and a repeated one a blank's too.
  std::size_t fitting_labels(std::span<const std::int32_t> labels,
                             std::int64_t samples) const override {
    std::int64_t frames = frames_after(samples, SIZE_MAX);
    for (std::size_t i = 0; i < labels.size(); ++i) {
      frames -= i > 0 && labels[i] == labels[i - 1] ? 2 : 1;
      if (frames < 0) return i;
    }
    return labels.size();
  }

  Tensor logits(const Tensors& batch) const override {
    Tape tape(stream_, false);
    return forward(tape, batch).value;
  }

  Tensor loss(Tape& tape, const Tensors& batch) const override {
    const Variable scores = forward(tape, batch);
    const Tensor grad = tape.training() ? empty(stream_, scores.value.shape()) : Tensor{};
    const Tensor is_real = ops::less(stream_, full(stream_, {}, 0, DType::i32), batch[frames_part]);
    Tensor total =
        ops::ctc_loss(stream_, ops::log_softmax(stream_, scores.value), batch[labels_part],
                      batch[frames_part], batch[label_lengths_part], grad, reduction_,
                      alphabet_.blank(), zero_infinity_, cast(stream_, is_real, DType::f32));
    if (grad) scores.gradient.add(stream_, grad);
    return total;
  }

  void prepare(const Tensors& batch) override { best_paths_.prepare(batch); }

  std::vector<Heard> transcribe(const Tensors& batch, std::size_t count) override {
    const Tensor paths = download(stream_, best_paths_(batch).front());
    std::vector<Heard> texts;
    for (std::size_t row = 0; row < count; ++row) {
      const auto frames = static_cast<std::size_t>(batch[frames_part].read<std::int32_t>()[row]);
      const Tensor path = paths.select(0, static_cast<std::int64_t>(row));
      texts.push_back({alphabet_.read(path.read<std::int32_t>().first(frames))});
    }
    return texts;
  }

 private:
  struct Convolution {
    Tensor weight;
    Tensor bias;
    std::int64_t stride;
  };

  static std::string conv_name(std::size_t layer) {
    return "wav2vec2.feature_extractor.conv_layers." + std::to_string(layer) + ".";
  }

  std::int32_t frames_after(std::int64_t length, std::size_t layers) const {
    for (std::size_t i = 0; i < std::min(layers, convolutions_.size()); ++i) {
      const std::int64_t room = length - convolutions_[i].weight.extent(1);
      length = room < 0 ? 0 : room / convolutions_[i].stride + 1;
    }
    return static_cast<std::int32_t>(length);
  }

  // It is stored as a direction, and a length for each tap.
  Tensor position_weight() const {
    const std::string name = "wav2vec2.encoder.pos_conv_embed.conv.";
    const auto stored = [&](const std::string& old_name, const std::string& new_name) {
      const Tensor found = weights_.find(name + "parametrizations.weight." + new_name).value;
      return found ? found : weights_.at(name + old_name).value;
    };
    const Tensor direction = stored("weight_v", "original1");
    const Tensor norms = ops::sqrt(
        stream_, ops::sum_of_squares(stream_, direction.view({-1, direction.extent(2)}), 0));
    const Tensor scales = ops::divide(stream_, stored("weight_g", "original0"), norms);
    return channels_last(stream_, ops::multiply(stream_, direction, scales));
  }

  // Everything before the transformer. It is never trained.
  Tensor embed(const Tensors& batch) const {
    Tensor x = batch[inputs_part];
    for (const Convolution& layer : convolutions_) {
      x = ops::conv1d(stream_, x, layer.weight, layer.bias, layer.stride);
      if (&layer == &convolutions_.front()) {
        x = ops::group_norm(stream_, x, weights_.at(conv_name(0) + "layer_norm.weight").value,
                            weights_.at(conv_name(0) + "layer_norm.bias").value, x.extent(2),
                            batch[early_frames_part]);
      }
      ops::gelu(stream_, x, x);
    }
    Tape frozen(stream_, false);
    const std::string name = "wav2vec2.feature_projection.";
    x = weights_
            .linear(frozen, name + "projection",
                    weights_.layer_norm(frozen, name + "layer_norm", {x}, epsilon_))
            .value;
    const std::int64_t frames = x.extent(1);
    const Tensor is_real = ops::less(stream_, frame_numbers_.slice(0, 0, frames).view({frames, 1}),
                                     batch[frames_part].view({-1, 1, 1}));
    ops::select(stream_, is_real, x, full(stream_, {}, 0), x);
    const Tensor positions =
        ops::conv1d(stream_, x, position_weight_,
                    weights_.at("wav2vec2.encoder.pos_conv_embed.conv.bias").value, 1,
                    position_weight_.extent(1) / 2, position_groups_);
    ops::gelu(stream_, positions, positions);
    // An even number of taps gives one frame too many.
    return ops::add(stream_, x, positions.slice(1, 0, frames));
  }

  Variable forward(Tape& tape, const Tensors& batch) const {
    Variable x = weights_.layer_norm(tape, "wav2vec2.encoder.layer_norm", {embed(batch)}, epsilon_);
    for (std::int64_t i = 0; i < layers_; ++i) {
      const std::string name = "wav2vec2.encoder.layers." + std::to_string(i) + ".";
      const Variable mixed =
          weights_.attention(tape, name + "attention", x, x, heads_, false, batch[frames_part]);
      x = weights_.layer_norm(tape, name + "layer_norm", add(tape, x, mixed), epsilon_);
      const Variable wide =
          gelu(tape, weights_.linear(tape, name + "feed_forward.intermediate_dense", x));
      x = add(tape, x, weights_.linear(tape, name + "feed_forward.output_dense", wide));
      x = weights_.layer_norm(tape, name + "final_layer_norm", x, epsilon_);
    }
    return weights_.linear(tape, "lm_head", x);
  }

  const Stream stream_;
  const int sample_rate_;
  const bool standardises_;
  const std::int64_t layers_;
  const std::int64_t heads_;
  const std::int64_t position_groups_;
  const double epsilon_;
  const ops::LossReduction reduction_;
  const bool zero_infinity_;
  const Alphabet alphabet_;
  const Weights weights_;
  const GraphCache best_paths_;
  std::vector<Convolution> convolutions_;
  Tensor position_weight_;
  Tensor frame_numbers_;
  std::int64_t bucket_step_ = 0;
};

}  // namespace

std::unique_ptr<Model> load_wav2vec2(const ModelSource& source) {
  require_text(source.config["feat_extract_norm"], "group");
  require_text(source.config["feat_extract_activation"], "gelu");
  require_text(source.config["hidden_act"], "gelu");
  require_false(source.config["do_stable_layer_norm"]);
  require_false(source.config["add_adapter"]);
  require_number(source.preprocessor["feature_size"], 1);
  return std::make_unique<Wav2Vec2>(source);
}

}  // namespace tenon::speech
