// What the user asks for: prompts with their settings, from a file or the command line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "generate/chat.hpp"
#include "generate/engine.hpp"

namespace tenon::generate {

struct Prompt {
  std::string source;  // names it in errors, as in "prompts.txt:3"
  std::string text;
  std::int64_t max_tokens = 64;
  double temperature = 0;
  std::int32_t top_k = 0;
  double top_p = 1;
  std::optional<std::int64_t> seed;  // without one, each run draws differently
  std::string error;                 // why it cannot be served, if so
};

// Reads a prompt per line, or JSON Lines whose fields override `defaults`. A malformed line gives
// a prompt with an error.
std::vector<Prompt> read_prompts(const std::string& path, const std::string& encoding,
                                 const Prompt& defaults);

// Throws if the prompt is empty, is not UTF-8, or does not fit the model's context.
Request make_request(const Prompt& prompt, const hub::Tokenizer& tokenizer,
                     const LlamaConfig& config, const std::optional<ChatFormat>& chat);

}  // namespace tenon::generate
