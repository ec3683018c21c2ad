// What transcribing and fine-tuning need of a speech model.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "collator.hpp"
#include "common/flags.hpp"
#include "common/optimizer.hpp"
#include "hub/json.hpp"
#include "tenon/graph.hpp"

namespace tenon::speech {

using examples::Tape;
using examples::Variable;

struct ModelSettings : examples::CommonFlags {
  std::string model;
  std::string language;       // Whisper's, such as "de"; it overrides the folder's
  std::int64_t batch = 4;     // the most rows
  double bucket_seconds = 0;  // the step between input lengths; 0 chooses by the device
  bool freeze_encoder = false;
};

// A Hugging Face folder's tensors, as f32, and the layers that are made of them by name.
class Weights {
 public:
  // Those that `trains` accepts become `parameters`, if there are any. The two names in `tied` are
  // one variable, unless the folder holds different values for them.
  Weights(const Stream& stream, const std::filesystem::path& folder,
          examples::Parameters* parameters, const std::function<bool(const std::string&)>& trains,
          const std::pair<std::string, std::string>& tied = {});

  // Throws if there is none.
  const Variable& at(const std::string& name) const;
  // Empty if there is none.
  Variable find(const std::string& name) const;
  // Under the folder's own names, with their present values.
  NamedTensors tensors() const;

  Variable linear(Tape& tape, const std::string& name, const Variable& x) const;
  Variable layer_norm(Tape& tape, const std::string& name, const Variable& x, double epsilon) const;
  // With its four projections. The keys and values come from `source`.
  Variable attention(Tape& tape, const std::string& name, const Variable& x, const Variable& source,
                     std::int64_t heads, bool causal, const Tensor& key_lengths = {}) const;

 private:
  std::string folder_;
  std::map<std::string, Variable> variables_;
  std::string not_stored_;  // a tied name that the folder does without
};

// The text of one window.
struct Heard {
  enum Ending : std::uint8_t {
    whole,
    cut_short,  // by the most tokens that the model can write
    repeating,  // likewise, but they say the same over and over
  };

  std::string text;
  Ending ending = whole;
};

class Model {
 public:
  virtual ~Model() = default;

  // On the host. Any thread may call these.

  virtual int sample_rate() const = 0;
  // The most samples that are taken at once.
  virtual std::int64_t window() const = 0;
  // With buckets for inputs of these many samples, and none for labels.
  virtual Collator collator(std::vector<std::int64_t> lengths) const = 0;
  // Whether it makes up words where there is no sound.
  virtual bool hears_words_in_silence() const { return false; }
  // An example without labels.
  virtual Example listen(std::vector<float> samples) const = 0;
  // Throws for what the vocabulary cannot spell.
  virtual std::vector<std::int32_t> spell(const std::string& text) const = 0;
  // How many of the labels, without a start token, can be learned from that many samples.
  virtual std::size_t fitting_labels(std::span<const std::int32_t> labels,
                                     std::int64_t samples) const = 0;

  // Whisper's language. The other models have none.

  // The "language" (a code such as de) and "task" that the prompt names, if it does. Put into
  // generation_config.json, they give this prompt again.
  virtual std::map<std::string, std::string> prompt_settings() const { return {}; }
  // Whether neither --language nor the folder names one of its languages. It then detects each
  // window's, and has no prompt for `spell`.
  virtual bool detects_language() const { return false; }
  // For `spell` and `transcribe` from now on. Throws for a language that the model does not have.
  virtual void set_language(const std::string& code_or_name);
  // Likewise, with a language and a task that it has. Without them, it detects and transcribes.
  virtual void set_prompt(const std::string& /*language*/, const std::string& /*task*/) {}
  // The likeliest code for each of the first `count` rows of a pinned batch, which has at most
  // --batch rows. It uses the graphs of `transcribe`.
  virtual std::vector<std::string> detect_languages(const Tensors& batch, std::size_t count);

  // On the device, for a collator's batch.

  virtual const Weights& weights() const = 0;
  // [rows, frames or label width, classes]
  virtual Tensor logits(const Tensors& batch) const = 0;
  // As transformers defines it. In training it also starts the backward pass.
  virtual Tensor loss(Tape& tape, const Tensors& batch) const = 0;
  // Captures and compiles what `transcribe` needs for such a batch.
  virtual void prepare(const Tensors& batch) = 0;
  // The greedy text of the first `count` rows of a pinned batch.
  virtual std::vector<Heard> transcribe(const Tensors& batch, std::size_t count) = 0;
};

// Takes the architecture from the folder's config. With `parameters`, adds what is to be trained.
std::unique_ptr<Model> load_model(const Stream& stream, const ModelSettings& settings,
                                  examples::Parameters* parameters = nullptr);

// What load_model gives an architecture.
struct ModelSource {
  Stream stream;
  const ModelSettings& settings;
  std::filesystem::path folder;
  hub::Json config;
  hub::Json preprocessor;
  examples::Parameters* parameters;
};

std::unique_ptr<Model> load_wav2vec2(const ModelSource& source);
std::unique_ptr<Model> load_whisper(const ModelSource& source);

// A whole number in the preprocessor's settings. `absent` is transformers' default.
int feature_setting(const ModelSource& source, const char* key, int absent, int least, int most);

// A cache with room for every bucket, or none with --no-graphs.
GraphCache make_graph_cache(const Stream& stream, const examples::CommonFlags& flags,
                            GraphCache::Function function);

// PyTorch's [outputs, inputs, taps] as the convolution takes it.
Tensor channels_last(const Stream& stream, const Tensor& weight);

// Throws unless the field is absent or has the one value that is supported.
void require_text(const hub::Json& field, const std::string& supported);
void require_false(const hub::Json& field);
void require_number(const hub::Json& field, std::int64_t supported);

}  // namespace tenon::speech
