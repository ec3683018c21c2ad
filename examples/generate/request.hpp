// From a prompt to a request for the engine, with the settings of the model's folder.
#pragma once

#include <optional>

#include "generate/chat.hpp"
#include "generate/engine.hpp"
#include "generate/prompts.hpp"
#include "hub/json.hpp"

namespace tenon::generate {

class RequestMaker {
 public:
  // Throws, naming it, for a setting that would change the output and is not obeyed.
  RequestMaker(const std::filesystem::path& folder, const LlamaConfig& config, bool chat);

  // Throws if the prompt is empty, is not UTF-8, or does not fit the model's context.
  Request make(const Prompt& prompt) const;
  // Adds what holds for every request. This object must outlive the result.
  EngineOptions complete(EngineOptions options) const;

  const hub::Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  std::int64_t max_tokens(std::int64_t prompt_tokens) const;
  bool ends_a_stop_string(std::span<const Token> tokens) const;

  std::int64_t context_, vocabulary_;
  hub::Json settings_;
  hub::Tokenizer tokenizer_;
  std::optional<ChatFormat> chat_;
  Sampling sampling_;
  double repetition_penalty_ = 1;
  std::vector<std::string> stop_strings_;
};

}  // namespace tenon::generate
