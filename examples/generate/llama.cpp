#include "generate/llama.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "hub/generation_config.hpp"
#include "hub/model_folder.hpp"
#include "tenon/ops.hpp"
#include "tenon/transfer.hpp"

namespace tenon::generate {
namespace {

using hub::Json;

constexpr std::int64_t largest_size = 1 << 24;

std::int64_t size_of(const Json& field) { return field.integer(1, largest_size); }

double positive(const Json& field) {
  if (field.number() < 1e-30 || field.number() > 1e30)
    field.refuse("it must be from 1e-30 to 1e30");
  return field.number();
}

Json either(const Json& first, const Json& second) { return first ? first : second; }

// Llama 3 reaches a longer context by slowing the rotations whose period nears the original one.
float stretch_for_llama3(const Json& config, const Json& rope, float frequency) {
  const std::string key = "original_max_position_embeddings";
  const Json original = either(config[key], either(rope[key], config["max_position_embeddings"]));
  const double turns = positive(original) * frequency / (2 * std::numbers::pi);
  const double low = positive(rope["low_freq_factor"]), high = positive(rope["high_freq_factor"]);
  const double kept = turns < low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
  return static_cast<float>(frequency * (kept + (1 - kept) / positive(rope["factor"])));
}

std::vector<float> read_frequencies(const Json& config, std::int64_t head_size) {
  // The older field replaces the newer one whole, its rope_theta included.
  const Json rope = config[config["rope_scaling"].size() > 0 ? "rope_scaling" : "rope_parameters"];
  const Json kind = either(rope["rope_type"], rope["type"]);
  const bool llama3 = kind.text_or("default") == "llama3";
  if (!llama3 && kind.text_or("default") != "default") {
    kind.refuse("only the default and llama3 rotary embeddings are supported");
  }
  const Json share = either(rope["partial_rotary_factor"], config["partial_rotary_factor"]);
  if (share.number_or(1) != 1) share.refuse("it must be 1");
  const Json base = either(rope["rope_theta"], config["rope_theta"]);
  const auto theta = static_cast<float>(base ? positive(base) : 10000);
  std::vector<float> frequencies;
  for (std::int64_t j = 0; j < head_size; j += 2) {
    const float frequency = 1 / std::pow(theta, static_cast<float>(j) / head_size);
    frequencies.push_back(llama3 ? stretch_for_llama3(config, rope, frequency) : frequency);
  }
  return frequencies;
}

std::vector<Token> read_stop_tokens(const std::filesystem::path& folder) {
  const Json stop = hub::read_generation_config(folder)["eos_token_id"];
  if (stop.size() > 1024) stop.refuse("the limit is 1024 tokens");
  std::vector<Token> tokens;
  for (const Json& id : stop && !stop.is_list() ? std::vector{stop} : stop.list()) {
    tokens.push_back(id.integer(0, largest_size));
  }
  return tokens;
}

// transformers obeys these for Llama too, though they come from other architectures.
void refuse_other_attention(const Json& config, std::int64_t context) {
  if (!config["is_causal"].boolean_or(true)) config["is_causal"].refuse("it must be true");
  for (const char* key : {"sliding_window", "attention_chunk_size"}) {
    if (config[key] && config[key].integer() < context) {
      config[key].refuse("only attention over the whole context is supported");
    }
  }
  for (const Json& kind : config["layer_types"].list()) {
    if (kind.text() != "full_attention") kind.refuse("only full_attention is supported");
  }
}

}  // namespace

LlamaConfig::LlamaConfig(const std::filesystem::path& folder) {
  const Json config = hub::read_config(folder);
  if (config["model_type"].text_or("") != "llama") {
    const std::vector<Json> names = config["architectures"].list();
    config["model_type"].refuse("only the llama architecture is supported" +
                                (names.empty() ? "" : ", not " + names[0].text()));
  }
  if (config["hidden_act"].text_or("silu") != "silu")
    config["hidden_act"].refuse("it must be silu");
  vocabulary = size_of(config["vocab_size"]);
  hidden = size_of(config["hidden_size"]);
  intermediate = size_of(config["intermediate_size"]);
  layers = size_of(config["num_hidden_layers"]);
  heads = size_of(config["num_attention_heads"]);
  key_heads = config["num_key_value_heads"] ? size_of(config["num_key_value_heads"]) : heads;
  if (heads % key_heads != 0) {
    config["num_key_value_heads"].refuse("it must divide num_attention_heads");
  }
  head_size = config["head_dim"] ? size_of(config["head_dim"]) : hidden / heads;
  if (head_size == 0 || head_size % 2 != 0 || head_size > 1 << 16) {
    either(config["head_dim"], config["hidden_size"])
        .refuse("a head's size must be even, and from 2 to 65536");
  }
  context = size_of(config["max_position_embeddings"]);
  refuse_other_attention(config, context);
  epsilon = config["rms_norm_eps"].number_or(1e-6);
  if (epsilon < 0 || epsilon > 1e30) config["rms_norm_eps"].refuse("it must be from 0 to 1e30");
  attention_bias = config["attention_bias"].boolean_or(false);
  mlp_bias = config["mlp_bias"].boolean_or(false);
  tied_head = config["tie_word_embeddings"].boolean_or(false);
  rope_frequencies = read_frequencies(config, head_size);
  stop_tokens = read_stop_tokens(folder);
}

Llama::Llama(const Stream& stream, const std::filesystem::path& folder, LlamaConfig config,
             std::optional<DType> dtype, const Progress& progress)
    : config_(std::move(config)) {
  const NamedTensors weights = load(stream, folder.string(), LoadOptions().progress(progress));
  const auto find = [&](const std::string& name) {
    // A model that was saved without its head lacks the prefix.
    const bool bare = name.starts_with("model.") && !weights.contains(name);
    return weights.find(bare ? name.substr(6) : name);
  };
  const auto take = [&](const std::string& name, const Shape& shape) {
    const auto found = find(name);
    if (found == weights.end()) {
      throw std::runtime_error("the weights in " + folder.string() + " have no " + name);
    }
    if (found->second.shape() != shape) {
      throw std::runtime_error(folder.string() + ": " + name + " is " +
                               to_string(found->second.shape()) + ", but config.json implies " +
                               to_string(shape));
    }
    return found->second;
  };
  const auto take_linear = [&](const std::string& name, std::int64_t out, std::int64_t in) {
    const bool biased =
        name.find(".mlp.") != std::string::npos ? config_.mlp_bias : config_.attention_bias;
    return Linear{take(name + ".weight", {out, in}),
                  biased ? take(name + ".bias", {out}) : Tensor{}};
  };

  const std::int64_t hidden = config_.hidden;
  const std::int64_t query_width = config_.heads * config_.head_size;
  const std::int64_t key_width = config_.key_heads * config_.head_size;
  // Of a tied pair, either may stand for the other. Where both are stored, each is used.
  const auto take_tied = [&](const std::string& name, const std::string& twin) {
    const bool borrowed = config_.tied_head && find(name) == weights.end();
    return take(borrowed ? twin : name, {config_.vocabulary, hidden});
  };
  head_ = take_tied("lm_head.weight", "model.embed_tokens.weight");
  embedding_ = take_tied("model.embed_tokens.weight", "lm_head.weight");
  final_norm_ = take("model.norm.weight", {hidden});
  for (std::int64_t index = 0; index < config_.layers; ++index) {
    const std::string layer = "model.layers." + std::to_string(index);
    layers_.push_back({take(layer + ".input_layernorm.weight", {hidden}),
                       take_linear(layer + ".self_attn.q_proj", query_width, hidden),
                       take_linear(layer + ".self_attn.k_proj", key_width, hidden),
                       take_linear(layer + ".self_attn.v_proj", key_width, hidden),
                       take_linear(layer + ".self_attn.o_proj", hidden, query_width),
                       take(layer + ".post_attention_layernorm.weight", {hidden}),
                       take_linear(layer + ".mlp.gate_proj", config_.intermediate, hidden),
                       take_linear(layer + ".mlp.up_proj", config_.intermediate, hidden),
                       take_linear(layer + ".mlp.down_proj", hidden, config_.intermediate)});
  }
  frequencies_ = upload(stream, config_.rope_frequencies, {std::ssize(config_.rope_frequencies)});
  const bool is_accelerator = stream.device().kind() == DeviceKind::accelerator;
  dtype_ = dtype.value_or(is_accelerator ? layers_.at(0).query.weight.dtype() : DType::f32);
  if (dtype_ != DType::f32) rounding_ = ops::Rounding::any;
}

std::uint64_t Llama::cache_bytes_per_token() const {
  return 2 * (dtype_bits(dtype_) / 8) * config_.layers * config_.key_heads * config_.head_size;
}

KvCache Llama::make_cache(const Stream& stream, std::int64_t slots, std::int64_t length) const {
  // Attention never looks past a row's end, so the cache is not cleared, now or between requests.
  const Shape shape{slots, length, config_.key_heads, config_.head_size};
  KvCache cache;
  for (std::int64_t index = 0; index < config_.layers; ++index) {
    cache.keys.push_back(empty(stream, shape, dtype_));
    cache.values.push_back(empty(stream, shape, dtype_));
  }
  return cache;
}

Tensor Llama::forward(const Stream& stream, const Batch& batch, const KvCache& cache) const {
  Tensor x = empty(stream, {batch.tokens.element_count(), config_.hidden});
  ops::gather(stream, embedding_, batch.tokens.view({-1}), x);
  for (std::size_t index = 0; index < layers_.size(); ++index) {
    attend(stream, layers_[index], batch, cache.keys[index], cache.values[index], x);
    // From here on, nothing depends on a row's earlier tokens.
    if (index + 1 == layers_.size()) x = ops::gather(stream, x, batch.last);
    feed_forward(stream, layers_[index], x);
  }
  return ops::linear(stream, normalise(stream, x, final_norm_), head_, {},
                     empty(stream, {x.extent(0), config_.vocabulary}), rounding_);
}

Tensor Llama::normalise(const Stream& stream, const Tensor& x, const Tensor& weight) const {
  return ops::rms_norm(stream, x, weight, config_.epsilon, empty(stream, x.shape(), dtype_));
}

Tensor Llama::project(const Stream& stream, const Tensor& x, const Linear& linear) const {
  return ops::linear(stream, x, linear.weight, linear.bias, {}, rounding_);
}

void Llama::add_projection(const Stream& stream, const Tensor& x, const Linear& linear,
                           const Tensor& sum) const {
  ops::matmul_add(stream, x, linear.weight.transpose(0, 1), sum, rounding_);
  if (linear.bias) ops::add(stream, sum, linear.bias, sum);
}

void Llama::attend(const Stream& stream, const Layer& layer, const Batch& batch, const Tensor& keys,
                   const Tensor& values, const Tensor& x) const {
  const std::int64_t rows = batch.tokens.extent(0);
  const std::int64_t width = batch.tokens.extent(1);
  const Tensor normed = normalise(stream, x, layer.attention_norm);
  const auto by_head = [&](const Linear& linear) {
    return project(stream, normed, linear).view({rows, width, -1, config_.head_size});
  };
  const auto rotate = [&](const Tensor& heads) {
    return ops::rope(stream, heads, batch.positions, frequencies_, heads);
  };
  const auto store = [&](const Tensor& heads, const Tensor& cache) {
    ops::scatter(stream, heads, batch.cache_rows,
                 cache.view({-1, config_.key_heads, config_.head_size}), Batch::padding_row);
  };
  store(rotate(by_head(layer.key)), keys);
  store(by_head(layer.value), values);
  const Tensor mixed = ops::attention(stream, rotate(by_head(layer.query)), keys, values,
                                      ops::AttentionOptions()
                                          .causal()
                                          .key_lengths(batch.ends)
                                          .query_offsets(batch.starts)
                                          .slots(batch.slots));
  add_projection(stream, mixed.view({rows * width, -1}), layer.output, x);
}

void Llama::feed_forward(const Stream& stream, const Layer& layer, const Tensor& x) const {
  const Tensor normed = normalise(stream, x, layer.mlp_norm);
  const Tensor gate = project(stream, normed, layer.gate), up = project(stream, normed, layer.up);
  ops::multiply(stream, ops::silu(stream, gate, gate), up, gate);
  add_projection(stream, gate, layer.down, x);
}

}  // namespace tenon::generate
