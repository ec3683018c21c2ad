// Whisper: an encoder over a fixed window of log-mel frames, and a decoder of text.
#include <algorithm>
#include <set>

#include "common/layers.hpp"
#include "hub/tokenizer.hpp"
#include "log_mel.hpp"
#include "model.hpp"
#include "tenon/transfer.hpp"
#include "whisper_generation.hpp"

namespace tenon::speech {
namespace {

using hub::Token;
using Generation = WhisperGeneration;

constexpr double epsilon = 1e-5;
constexpr std::int64_t largest_size = 1 << 20;
const std::string encoder = "model.encoder.";
const std::string decoder = "model.decoder.";
const std::string embeddings_name = decoder + "embed_tokens.weight";
const std::string head_name = "proj_out.weight";

LogMel make_log_mel(const ModelSource& source, int sample_rate, int hop, int bands) {
  const int fft_size = feature_setting(source, "n_fft", 400, 2, 1 << 14);
  if (fft_size % 2 != 0) source.preprocessor["n_fft"].refuse("it must be even");
  return {sample_rate, fft_size, hop, bands};
}

Weights load_weights(const ModelSource& source) {
  const auto trains = [&](const std::string& name) {
    return name.starts_with(decoder) || name == head_name ||
           (!source.settings.freeze_encoder && name.starts_with(encoder + "layer"));
  };
  std::pair<std::string, std::string> tied;
  if (source.config["tie_word_embeddings"].boolean_or(true)) tied = {embeddings_name, head_name};
  return {source.stream, source.folder, source.parameters, trains, tied};
}

// Whether most pairs of tokens have come before, as they do not in speech.
bool repeats_itself(const std::vector<Token>& tokens) {
  std::set<std::pair<Token, Token>> pairs;
  for (std::size_t i = 1; i < tokens.size(); ++i) pairs.emplace(tokens[i - 1], tokens[i]);
  return pairs.size() * 3 < tokens.size();
}

class Whisper : public Model {
 public:
  explicit Whisper(const ModelSource& source)
      : stream_(source.stream),
        sample_rate_(feature_setting(source, "sampling_rate", 16000, 1000, 192000)),
        hop_(feature_setting(source, "hop_length", 160, 2, 1 << 14)),
        bands_(feature_setting(source, "feature_size", 80, 2, 1 << 10)),
        encoder_layers_(source.config["encoder_layers"].integer(0, largest_size)),
        encoder_heads_(source.config["encoder_attention_heads"].integer(1, largest_size)),
        decoder_layers_(source.config["decoder_layers"].integer(0, largest_size)),
        decoder_heads_(source.config["decoder_attention_heads"].integer(1, largest_size)),
        most_rows_(source.settings.batch),
        log_mel_(make_log_mel(source, sample_rate_, hop_, bands_)),
        tokenizer_(source.folder / "tokenizer.json"),
        weights_(load_weights(source)),
        embeddings_(weights_.at(embeddings_name)),
        head_(weights_.at(head_name)),
        text_positions_(weights_.at(decoder + "embed_positions.weight")),
        audio_positions_(weights_.at(encoder + "embed_positions.weight").value),
        first_filter_(channels_last(stream_, weights_.at(encoder + "conv1.weight").value)),
        second_filter_(channels_last(stream_, weights_.at(encoder + "conv2.weight").value)),
        generation_(source.folder, source.config, embeddings_.value.extent(0)),
        padding_(source.config["pad_token_id"].integer_or(INT64_MIN)),
        penalties_(upload(stream_, generation_.penalties(),
                          {Generation::choice_count, embeddings_.value.extent(0)})),
        listen_graphs_(make_graph_cache(
            stream_, source.settings, [this](const Tensors& in) { return remember_audio(in[0]); })),
        step_graphs_(make_graph_cache(stream_, source.settings, [this](const Tensors& in) {
          return Tensors{next_tokens(in)};
        })) {
    const hub::Json seconds = source.preprocessor["chunk_length"];
    if (seconds.number_or(30) * sample_rate_ != static_cast<double>(input_frames() * hop_)) {
      seconds.refuse("with this sampling_rate and hop_length it must give the model's " +
                     std::to_string(input_frames()) + " frames");
    }
    require_number(source.preprocessor["feature_size"], first_filter_.extent(2));
    if (std::ssize(generation_.prompt()) >= most_tokens()) {
      throw Error(ErrorCode::bad_data, "forced_decoder_ids leaves no room for a text");
    }
    std::vector<std::int32_t> numbers;
    while (std::ssize(numbers) < most_tokens())
      numbers.push_back(static_cast<std::int32_t>(numbers.size()));
    position_numbers_ = upload(stream_, numbers, {most_tokens()});
  }

  int sample_rate() const override { return sample_rate_; }
  std::int64_t window() const override { return input_frames() * hop_; }
  const Weights& weights() const override { return weights_; }
  bool hears_words_in_silence() const override { return true; }

  std::map<std::string, std::string> prompt_settings() const override {
    return generation_.prompt_settings();
  }
  bool detects_language() const override {
    return std::ranges::count(generation_.prompt(), Generation::detected) > 0;
  }
  void set_language(const std::string& name) override { generation_.set_language(name); }
  void set_prompt(const std::string& language, const std::string& task) override {
    generation_.set_prompt(language, task);
  }

  std::vector<std::string> detect_languages(const Tensors& batch, std::size_t count) override {
    hear(batch);
    const std::vector<Token> starts(count, generation_.prompt()[0]);
    std::vector<std::string> codes;
    for (const Token token : read(step(batch, starts, 0, Generation::any_language), count)) {
      codes.push_back(generation_.language_of(token));
    }
    return codes;
  }

  Collator collator(std::vector<std::int64_t> /*lengths*/) const override {
    return {.input_width = bands_,
            .input_buckets = Buckets({input_frames()}),
            .start_token = generation_.prompt()[0]};
  }

  Example listen(std::vector<float> samples) const override {
    return {.inputs = log_mel_(samples, input_frames())};
  }

  // A transcript that starts with a special token brings its own prompt.
  std::vector<Token> spell(const std::string& text) const override {
    const bool has_prompt = text.starts_with("<|");
    std::vector<Token> labels =
        has_prompt ? tokenizer_.encode_between(text, "", "") : generation_.prompt();
    if (!has_prompt) {
      if (detects_language()) {
        throw Error(ErrorCode::invalid_state, "a transcript needs a language; give --language");
      }
      if (labels.size() == 1) {
        throw Error(ErrorCode::bad_data,
                    "the model's folder gives no prompt to learn; it needs a "
                    "generation_config.json with lang_to_id and no_timestamps_token_id");
      }
      for (const Token token : tokenizer_.encode_between("", text, "")) labels.push_back(token);
    }
    const Token end = generation_.ends()[0];
    if (labels.empty() || labels.back() != end) labels.push_back(end);
    if (std::ranges::max(labels) >= embeddings_.value.extent(0)) {
      throw Error(ErrorCode::bad_data, "the transcript has a token outside the model's vocabulary");
    }
    return labels;
  }

  std::size_t fitting_labels(std::span<const Token> labels,
                             std::int64_t /*samples*/) const override {
    return std::min(labels.size(), static_cast<std::size_t>(most_tokens()));
  }

  Tensor logits(const Tensors& batch) const override {
    Tape tape(stream_, false);
    return ops::linear(stream_, follow_labels(tape, batch).first.value, head_.value);
  }

  Tensor loss(Tape& tape, const Tensors& batch) const override {
    const auto [hidden, labels] = follow_labels(tape, batch);
    return head_loss(tape, hidden, head_, {}, labels);
  }

  void prepare(const Tensors& batch) override {
    make_memory();
    listen_graphs_.prepare({batch[inputs_part]});
    step_graphs_.prepare(
        step_arguments(batch[inputs_part].extent(0), {}, 0, Generation::later_word));
  }

  std::vector<Heard> transcribe(const Tensors& batch, std::size_t count) override {
    generation_.require_greedy();
    hear(batch);
    const std::vector<Token>& prompt = generation_.prompt();
    std::vector<Token> tokens(count, prompt[0]);
    std::vector<std::vector<Token>> words(count);
    std::vector<bool> ended(count);
    const std::int64_t most_words = generation_.most_words(most_tokens());
    // One step past the folder's limit tells whether the text ends there.
    const std::int64_t end = std::min(most_tokens(), std::ssize(prompt) + most_words + 1);
    // Each step reads the token at `position - 1`, and decides the one at `position`.
    for (std::int64_t position = 1; position < end && std::ranges::count(ended, false) > 0;
         ++position) {
      const bool in_prompt = position < std::ssize(prompt);
      const auto choice = in_prompt                        ? Generation::any_language
                          : position == std::ssize(prompt) ? Generation::first_word
                                                           : Generation::later_word;
      const Tensor chosen = step(batch, tokens, position - 1, choice);
      if (in_prompt && prompt[position] != Generation::detected) {
        std::ranges::fill(tokens, prompt[position]);
        continue;
      }
      tokens = read(chosen, count);
      for (std::size_t row = 0; row < count && !in_prompt; ++row) {
        ended[row] = ended[row] || std::ranges::count(generation_.ends(), tokens[row]) > 0;
        if (!ended[row] && std::ssize(words[row]) < most_words) words[row].push_back(tokens[row]);
      }
    }
    std::vector<Heard> rows(count);
    for (std::size_t row = 0; row < count; ++row) {
      if (!ended[row]) {
        rows[row].ending = repeats_itself(words[row]) ? Heard::repeating : Heard::cut_short;
      }
      rows[row].text = text_of(std::move(words[row]));
    }
    return rows;
  }

 private:
  // One decoder layer's keys and values, each [most_rows, places, width].
  struct Memory {
    Tensor text_keys;
    Tensor text_values;
    Tensor audio_keys;
    Tensor audio_values;
  };

  std::int64_t input_frames() const { return 2 * audio_positions_.extent(0); }
  std::int64_t most_tokens() const { return text_positions_.value.extent(0); }
  std::int64_t width() const { return embeddings_.value.extent(1); }
  static std::string layer_name(const std::string& side, std::int64_t layer) {
    return side + "layers." + std::to_string(layer) + ".";
  }

  std::string text_of(std::vector<Token> tokens) const {
    // Timestamps are not among the tokenizer's special tokens.
    std::erase_if(tokens, [&](Token token) {
      return tokenizer_.bytes(token).starts_with("<|") && tokenizer_.bytes(token).ends_with("|>");
    });
    std::string text = tokenizer_.decode(tokens);
    return text.erase(text.find_last_not_of(' ') + 1).erase(0, text.find_first_not_of(' '));
  }

  void hear(const Tensors& batch) {
    make_memory();
    listen_graphs_({batch[inputs_part]});
  }

  Tensor step(const Tensors& batch, std::span<const Token> tokens, std::int64_t position,
              Generation::Choice choice) const {
    return step_graphs_(step_arguments(batch[inputs_part].extent(0), tokens, position, choice))[0];
  }

  std::vector<Token> read(const Tensor& chosen, std::size_t count) const {
    const Tensor on_host = download(stream_, chosen);
    const auto tokens = on_host.read<Token>().first(count);
    if (std::ranges::count(tokens, -1) > 0)
      throw Error(ErrorCode::bad_data, "the model's scores are not numbers");
    return {tokens.begin(), tokens.end()};
  }

  Variable feed_forward(Tape& tape, const std::string& name, const Variable& x) const {
    const Variable normed = weights_.layer_norm(tape, name + "final_layer_norm", x, epsilon);
    const Variable wide = gelu(tape, weights_.linear(tape, name + "fc1", normed));
    return add(tape, x, weights_.linear(tape, name + "fc2", wide));
  }

  Variable encode(Tape& tape, const Tensor& frames) const {
    Tensor front = ops::conv1d(stream_, frames, first_filter_,
                               weights_.at(encoder + "conv1.bias").value, 1, 1);
    front = ops::conv1d(stream_, ops::gelu(stream_, front, front), second_filter_,
                        weights_.at(encoder + "conv2.bias").value, 2, 1);
    Variable x{ops::add(stream_, ops::gelu(stream_, front, front), audio_positions_)};
    for (std::int64_t i = 0; i < encoder_layers_; ++i) {
      const std::string name = layer_name(encoder, i);
      const Variable normed = weights_.layer_norm(tape, name + "self_attn_layer_norm", x, epsilon);
      x = add(tape, x,
              weights_.attention(tape, name + "self_attn", normed, normed, encoder_heads_, false));
      x = feed_forward(tape, name, x);
    }
    return weights_.layer_norm(tape, encoder + "layer_norm", x, epsilon);
  }

  // Given a layer's number, the attention's name, whether it looks at the text, and its input.
  using Attend = std::function<Variable(std::int64_t, const std::string&, bool, const Variable&)>;

  Variable decode(Tape& tape, const Tensor& tokens, const Tensor& positions,
                  const Attend& attend) const {
    const Variable words = embedding(tape, embeddings_, tokens, padding_);
    Variable x = add(tape, words, embedding(tape, text_positions_, positions));
    for (std::int64_t i = 0; i < decoder_layers_; ++i) {
      for (const bool at_text : {true, false}) {
        const std::string name = layer_name(decoder, i) + (at_text ? "self_attn" : "encoder_attn");
        x = add(
            tape, x,
            attend(i, name, at_text, weights_.layer_norm(tape, name + "_layer_norm", x, epsilon)));
      }
      x = feed_forward(tape, layer_name(decoder, i), x);
    }
    return weights_.layer_norm(tape, decoder + "layer_norm", x, epsilon);
  }

  // The decoder's state before each label, having been shown the ones before; and those labels.
  std::pair<Variable, Tensor> follow_labels(Tape& tape, const Tensors& batch) const {
    const std::int64_t count = std::min(batch[labels_part].extent(1), most_tokens());
    const Tensor labels = contiguous(stream_, batch[labels_part].slice(1, 0, count));
    const Tensor tokens = full(stream_, labels.shape(), generation_.prompt()[0], DType::i32);
    copy(stream_, labels.slice(1, 0, count - 1), tokens.slice(1, 1, count));
    // What follows the last label has no effect, but must be a token.
    ops::maximum(stream_, tokens, full(stream_, {}, 0, DType::i32), tokens);
    const Variable audio = encode(tape, batch[inputs_part]);
    const auto attend = [&](std::int64_t, const std::string& name, bool at_text,
                            const Variable& x) {
      return weights_.attention(tape, name, x, at_text ? x : audio, decoder_heads_, at_text);
    };
    return {decode(tape, tokens, position_numbers_.slice(0, 0, count), attend), labels};
  }

  void make_memory() {
    const auto place = [&](std::int64_t places) {
      return empty(stream_, {most_rows_, places, width()});
    };
    while (std::ssize(memory_) < decoder_layers_) {
      memory_.push_back({place(most_tokens()), place(most_tokens()), place(input_frames() / 2),
                         place(input_frames() / 2)});
    }
  }

  Tensors remember_audio(const Tensor& frames) const {
    Tape tape(stream_, false);
    const Tensor audio = encode(tape, frames).value;
    for (std::int64_t i = 0; const Memory& memory : memory_) {
      const std::string name = layer_name(decoder, i++) + "encoder_attn.";
      for (const auto& [part, target] :
           {std::pair{"k_proj", memory.audio_keys}, {"v_proj", memory.audio_values}}) {
        ops::linear(stream_, audio, weights_.at(name + part + ".weight").value,
                    weights_.find(name + part + ".bias").value,
                    target.slice(0, 0, audio.extent(0)));
      }
    }
    return {};
  }

  enum StepPart : std::uint8_t {
    step_tokens,
    step_positions,
    step_lengths,
    step_places,
    step_choices,
    step_parts
  };

  // Everything that changes from step to step is a tensor, so one graph serves them all.
  Tensors step_arguments(std::int64_t rows, std::span<const Token> tokens, std::int64_t position,
                         Generation::Choice choice) const {
    Tensors parts;
    for (int part = 0; part < step_parts; ++part)
      parts.push_back(empty_pinned(stream_.device(), {rows}, DType::i32));
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto set = [&](StepPart part, std::int64_t value) {
        parts[part].write<std::int32_t>()[row] = static_cast<std::int32_t>(value);
      };
      set(step_tokens, row < std::ssize(tokens) ? tokens[row] : generation_.ends()[0]);
      set(step_positions, position);
      set(step_lengths, position + 1);
      set(step_places, row * most_tokens() + position);
      set(step_choices, choice);
    }
    return parts;
  }

  Tensor next_tokens(const Tensors& step) const {
    Tape tape(stream_, false);
    const std::int64_t rows = step[step_tokens].extent(0);
    const auto by_head = [&](const Tensor& x) {
      return x.slice(0, 0, rows).view({rows, -1, decoder_heads_, width() / decoder_heads_});
    };
    const auto attend = [&](std::int64_t layer, const std::string& name, bool at_text,
                            const Variable& x) {
      const Memory& memory = memory_[static_cast<std::size_t>(layer)];
      const Tensor& keys = at_text ? memory.text_keys : memory.audio_keys;
      const Tensor& values = at_text ? memory.text_values : memory.audio_values;
      if (at_text) {
        for (const auto& [part, target] : {std::pair{".k_proj", keys}, {".v_proj", values}}) {
          ops::scatter(stream_, weights_.linear(tape, name + part, x).value, step[step_places],
                       target.view({-1, width()}));
        }
      }
      const Tensor mixed = ops::attention(
          stream_, by_head(weights_.linear(tape, name + ".q_proj", x).value), by_head(keys),
          by_head(values),
          ops::AttentionOptions().key_lengths(at_text ? step[step_lengths] : Tensor{}));
      return weights_.linear(tape, name + ".out_proj", {mixed.view({rows, width()})});
    };
    const Variable hidden = decode(tape, step[step_tokens], step[step_positions], attend);
    const Tensor scores = ops::linear(stream_, hidden.value, head_.value);
    ops::add(stream_, scores, ops::gather(stream_, penalties_, step[step_choices]), scores);
    return examples::unless_nan(stream_, scores, ops::argmax(stream_, scores));
  }

  const Stream stream_;
  const int sample_rate_;
  const int hop_;
  const int bands_;
  const std::int64_t encoder_layers_;
  const std::int64_t encoder_heads_;
  const std::int64_t decoder_layers_;
  const std::int64_t decoder_heads_;
  const std::int64_t most_rows_;
  const LogMel log_mel_;
  const hub::Tokenizer tokenizer_;
  const Weights weights_;
  const Variable embeddings_;
  const Variable head_;  // usually the same
  const Variable text_positions_;
  const Tensor audio_positions_;
  const Tensor first_filter_;
  const Tensor second_filter_;
  Generation generation_;
  const std::int64_t padding_;
  const Tensor penalties_;
  const GraphCache listen_graphs_;
  const GraphCache step_graphs_;
  Tensor position_numbers_;
  std::vector<Memory> memory_;
};

}  // namespace

std::unique_ptr<Model> load_whisper(const ModelSource& source) {
  require_text(source.config["activation_function"], "gelu");
  require_false(source.config["scale_embedding"]);
  require_number(source.preprocessor["dither"], 0);
  require_number(source.preprocessor["padding_value"], 0);
  require_text(source.preprocessor["padding_side"], "right");
  return std::make_unique<Whisper>(source);
}

}  // namespace tenon::speech
