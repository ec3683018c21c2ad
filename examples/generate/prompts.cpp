#include "generate/prompts.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "common/text.hpp"
#include "hub/json.hpp"

namespace tenon::generate {
namespace {

// A plain prompt may begin with a brace too, and a line of JSON may be broken.
bool looks_like_request(const examples::Line& line) {
  return line.text[line.text.find_first_not_of(" \t")] == '{' &&
         line.text.find("\"prompt\"") != std::string::npos;
}

void read_request(const hub::Json& request, Prompt& prompt) {
  prompt.text = request["prompt"].text();
  for (const auto& [name, value] : request.fields()) {
    if (!value || name == "prompt") continue;
    if (name == "max_tokens") {
      prompt.max_tokens = value.integer(1);
    } else if (name == "temperature") {
      prompt.temperature = value.number();
      if (prompt.temperature < 0) value.refuse("it must be at least 0");
    } else if (name == "top_k") {
      prompt.top_k = value.integer(0, INT32_MAX);
    } else if (name == "top_p") {
      prompt.top_p = value.number();
      if (prompt.top_p < 0 || prompt.top_p > 1) value.refuse("it must be from 0 to 1");
    } else if (name == "seed") {
      prompt.seed = value.integer();
    } else {
      value.refuse("the only fields are prompt, max_tokens, temperature, top_k, top_p and seed");
    }
  }
}

std::int64_t fresh_seed() {
  std::random_device source;
  return std::uniform_int_distribution<std::int64_t>()(source);
}

}  // namespace

std::vector<Prompt> read_prompts(const std::string& path, const std::string& encoding,
                                 const Prompt& defaults) {
  const std::vector<examples::Line> lines =
      examples::split_lines(examples::read_text_file(path, encoding), path);
  if (lines.empty()) throw std::runtime_error(path + " has no prompts");
  const bool json = path.ends_with(".jsonl") || path.ends_with(".json") ||
                    std::ranges::any_of(lines, looks_like_request);
  std::vector<Prompt> prompts;
  for (const examples::Line& line : lines) {
    Prompt& prompt = prompts.emplace_back(defaults);
    prompt.source = path + ":" + std::to_string(line.number);
    prompt.text = line.text;
    try {
      if (json) read_request(hub::Json::parse(line.text, prompt.source), prompt);
    } catch (const std::runtime_error& error) {
      prompt.error = error.what();
    }
  }
  return prompts;
}

Request make_request(const Prompt& prompt, const hub::Tokenizer& tokenizer,
                     const LlamaConfig& config, const std::optional<ChatFormat>& chat) {
  std::vector<Token> tokens = chat
                                  ? tokenizer.encode_between(chat->before, prompt.text, chat->after)
                                  : tokenizer.encode(prompt.text);
  if (tokens.empty()) throw std::runtime_error("the prompt is empty");
  if (std::ssize(tokens) > config.context) {
    throw std::runtime_error("the prompt has " + std::to_string(tokens.size()) +
                             " tokens, past the model's context length of " +
                             std::to_string(config.context));
  }
  if (const Token highest = std::ranges::max(tokens); highest >= config.vocabulary) {
    throw std::runtime_error("the prompt has token " + std::to_string(highest) +
                             ", which the tokenizer knows but the model does not");
  }
  return {std::move(tokens),
          prompt.max_tokens,
          {static_cast<float>(prompt.temperature), prompt.top_k, static_cast<float>(prompt.top_p),
           prompt.seed ? *prompt.seed : fresh_seed()}};
}

}  // namespace tenon::generate
