// Continuous batching: requests join and leave a running batch, whose shape stays among a few.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "generate/llama.hpp"
#include "tenon/buckets.hpp"
#include "tenon/graph.hpp"

namespace tenon::generate {

struct Sampling {
  float temperature = 0;   // 0 is greedy
  std::int32_t top_k = 0;  // 0 keeps all
  float top_p = 1;
  std::int64_t seed = 0;
};

struct Request {
  std::vector<Token> prompt;  // not empty, and within the context
  std::int64_t max_tokens = 1;
  Sampling sampling;
};

enum class Ending : std::uint8_t {
  stop_token,
  stop_string,
  max_tokens,
  context_full,
  bad_logits,  // the model gave a NaN
};

// What a step did for one request.
struct Update {
  std::size_t request;
  std::optional<Token> token;  // a stop token is not given
  std::optional<Ending> ending;
};

struct EngineOptions {
  std::int64_t batch = 32;
  // Of the batch size. By default 1, 2, 4, 8 and on in eights; if empty, nothing is padded.
  std::optional<Buckets> buckets;
  bool graphs = true;
  // Divides the logits of the tokens that a request has so far, or multiplies negative ones.
  double repetition_penalty = 1;
  // If set, it is asked whether a request's tokens, prompt included, now end with a stop string.
  std::function<bool(std::span<const Token>)> stops;
};

class Engine {
 public:
  // Sizes the KV cache for `requests`, which are not empty; they and `model` must outlive the
  // engine. The batch is smaller than asked for if its cache would take over half the free memory.
  Engine(const Stream& stream, const Llama& model, std::span<const Request> requests,
         const EngineOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Compiles and captures every bucket.
  void warm_up();

  bool done() const { return running_.empty() && admitted_ == requests_.size(); }
  // Reads the next request's prompt if a slot is free, or else gives each running one a token.
  std::vector<Update> step();

  // How many steps gave tokens to how many running requests.
  const std::map<std::int64_t, std::int64_t>& batch_sizes() const { return batch_sizes_; }
  const GraphCache& graphs() const { return graphs_; }

 private:
  struct Sequence {
    std::size_t request;
    std::int32_t slot;
    std::int32_t cached = 0;     // tokens in the KV cache
    std::int64_t generated = 0;  // also the counter of its random numbers
    std::vector<Token> tokens;   // the prompt and what followed it
  };
  struct Row {
    const Sequence* sequence;
    std::span<const Token> tokens;
  };

  std::vector<Tensor> arguments(std::span<const Row> rows, std::int64_t height,
                                std::int64_t width) const;
  Tensor seen_tokens(std::span<const Row> rows, std::int64_t height) const;
  Update admit();
  std::vector<Update> decode();
  Update advance(Sequence& sequence, Token token) const;

  Stream stream_;
  const Llama& model_;
  std::span<const Request> requests_;
  EngineOptions options_;
  std::int64_t length_ = 0;  // of a slot
  std::int64_t chunk_ = 0;   // the most tokens of a prompt that are read at once
  KvCache cache_;
  Buckets batch_buckets_, prompt_buckets_;
  GraphCache graphs_;

  std::size_t admitted_ = 0;
  std::vector<Sequence> running_;
  std::vector<std::int32_t> free_slots_;
  std::map<std::int64_t, std::int64_t> batch_sizes_;
};

}  // namespace tenon::generate
