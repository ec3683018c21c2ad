// The Llama architecture, with weights from a Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "hub/tokenizer.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/rounding.hpp"

namespace tenon::generate {

using hub::Token;

struct LlamaConfig {
  // Reads config.json and generation_config.json. Throws, naming it, for what is not supported.
  explicit LlamaConfig(const std::filesystem::path& folder);

  std::int64_t vocabulary, hidden, intermediate, layers, heads, key_heads, head_size, context;
  double epsilon;
  bool tied_head, attention_bias, mlp_bias;
  std::vector<float> rope_frequencies;
  std::vector<Token> stop_tokens;
};

// Each layer's keys and values, [slots, length, key heads, head size]. A sequence keeps one slot
// from its first token to its last, so the batch can change without anything being moved.
struct KvCache {
  std::vector<Tensor> keys, values;
};

// Q new tokens for each of B sequences. All are i32 tensors, so that one graph serves every step.
struct Batch {
  Tensor tokens;      // [B, Q]
  Tensor positions;   // [B, Q]
  Tensor cache_rows;  // [B, Q]: slot * length + position, or `padding_row`
  Tensor slots;       // [B]
  Tensor starts;      // [B]: the position of the first new token
  Tensor ends;        // [B]: the position after the last; 0 in a row of padding
  Tensor last;        // [B]: where among all B * Q tokens the row's last one is

  static constexpr std::int32_t padding_row = -1;
};

class Llama {
 public:
  // The weights keep their stored dtype. `dtype` is that of the cache and of what goes into
  // products: by default the weights' on an accelerator, and else f32. The sum of the layers and
  // the logits are always f32.
  Llama(const Stream& stream, const std::filesystem::path& folder, LlamaConfig config,
        std::optional<DType> dtype = {}, const Progress& progress = {});

  const LlamaConfig& config() const { return config_; }

  std::uint64_t cache_bytes_per_token() const;
  KvCache make_cache(const Stream& stream, std::int64_t slots, std::int64_t length) const;

  // Adds the batch to the cache, and gives the logits [B, vocabulary] of each row's next token.
  Tensor forward(const Stream& stream, const Batch& batch, const KvCache& cache) const;

 private:
  struct Linear {
    Tensor weight, bias;
  };
  struct Layer {
    Tensor attention_norm;
    Linear query, key, value, output;
    Tensor mlp_norm;
    Linear gate, up, down;
  };

  Tensor normalise(const Stream& stream, const Tensor& x, const Tensor& weight) const;
  Tensor project(const Stream& stream, const Tensor& x, const Linear& linear) const;
  void add_projection(const Stream& stream, const Tensor& x, const Linear& linear,
                      const Tensor& sum) const;
  void attend(const Stream& stream, const Layer& layer, const Batch& batch, const Tensor& keys,
              const Tensor& values, const Tensor& x) const;
  void feed_forward(const Stream& stream, const Layer& layer, const Tensor& x) const;

  LlamaConfig config_;
  DType dtype_ = DType::f32;
  ops::Rounding rounding_ = ops::Rounding::exact;
  Tensor embedding_, final_norm_, head_, frequencies_;
  std::vector<Layer> layers_;
};

}  // namespace tenon::generate
