#include "generate/request.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "hub/generation_config.hpp"

namespace tenon::generate {
namespace {

constexpr std::size_t most_stop_strings = 1024, longest_stop_string = 1024;

void refuse_other_settings(const hub::Json& settings, bool sampling) {
  hub::refuse_other_settings(settings,
                             {"do_sample", "temperature", "top_k", "top_p", "max_new_tokens",
                              "max_length", "repetition_penalty", "stop_strings"},
                             sampling);
}

double number_between(const hub::Json& field, double least, double most, const char* range) {
  const double number = field.number_or(1);
  if (number < least || number > most) field.refuse(std::string("it must be from ") + range);
  return number;
}

Sampling read_sampling(const hub::Json& settings) {
  const bool sampling = settings["do_sample"].boolean_or(false);
  // Where it samples, transformers draws from the 50 likeliest tokens unless told otherwise.
  const std::int64_t usual_top_k = sampling ? 50 : 0;
  const hub::Json top_k = settings["top_k"];
  return {static_cast<float>(sampling ? number_between(settings["temperature"], 0, 1e9, "0 to 1e9")
                                      : 0),
          static_cast<std::int32_t>(top_k ? std::max<std::int64_t>(0, top_k.integer(-1, INT32_MAX))
                                          : usual_top_k),
          static_cast<float>(number_between(settings["top_p"], 0, 1, "0 to 1"))};
}

std::vector<std::string> read_stop_strings(const hub::Json& field) {
  std::vector<std::string> texts;
  for (const hub::Json& text : field.is_text() ? std::vector{field} : field.list()) {
    if (text.text().empty() || text.text().size() > longest_stop_string) {
      text.refuse("it must have from 1 to 1024 bytes");
    }
    if (texts.size() == most_stop_strings) field.refuse("the limit is 1024 strings");
    texts.push_back(text.text());
  }
  return texts;
}

std::int64_t fresh_seed() {
  static std::random_device source;
  return std::uniform_int_distribution<std::int64_t>()(source);
}

}  // namespace

RequestMaker::RequestMaker(const std::filesystem::path& folder, const LlamaConfig& config,
                           bool chat)
    : context_(config.context),
      vocabulary_(config.vocabulary),
      settings_(hub::read_generation_config(folder)),
      tokenizer_(folder / "tokenizer.json"),
      sampling_(read_sampling(settings_)),
      repetition_penalty_(
          number_between(settings_["repetition_penalty"], 1e-9, 1e9, "1e-9 to 1e9")),
      stop_strings_(read_stop_strings(settings_["stop_strings"])) {
  refuse_other_settings(settings_, false);
  if (chat) chat_.emplace(folder, tokenizer_);
}

std::int64_t RequestMaker::max_tokens(std::int64_t prompt_tokens) const {
  if (const hub::Json added = settings_["max_new_tokens"]) return added.integer(1);
  const hub::Json total = settings_["max_length"];
  if (!total) return 64;
  if (total.integer() <= prompt_tokens) {
    total.refuse("the prompt alone has " + std::to_string(prompt_tokens) +
                 " tokens; pass --max-tokens");
  }
  return total.integer() - prompt_tokens;
}

Request RequestMaker::make(const Prompt& prompt) const {
  if (prompt.text.size() > hub::Tokenizer::most_text_mib << 20) {
    throw std::runtime_error("the prompt is longer than the limit of " +
                             std::to_string(hub::Tokenizer::most_text_mib) + " MiB");
  }
  std::vector<Token> tokens = chat_ ? chat_->encode(prompt.text) : tokenizer_.encode(prompt.text);
  const std::int64_t count = std::ssize(tokens);
  if (count == 0) throw std::runtime_error("the prompt is empty");
  if (count > context_) {
    throw std::runtime_error("the prompt has " + std::to_string(count) +
                             " tokens, past the model's context length of " +
                             std::to_string(context_));
  }
  if (const Token highest = std::ranges::max(tokens); highest >= vocabulary_) {
    throw std::runtime_error("the prompt has token " + std::to_string(highest) +
                             ", which the tokenizer knows but the model does not");
  }
  const Sampling sampling{static_cast<float>(prompt.temperature.value_or(sampling_.temperature)),
                          prompt.top_k.value_or(sampling_.top_k),
                          static_cast<float>(prompt.top_p.value_or(sampling_.top_p)),
                          prompt.seed ? *prompt.seed : fresh_seed()};
  if (sampling.temperature > 0) refuse_other_settings(settings_, true);
  return {std::move(tokens), prompt.max_tokens ? *prompt.max_tokens : max_tokens(count), sampling};
}

// The string must reach into the last token, and may begin in the prompt.
bool RequestMaker::ends_a_stop_string(std::span<const Token> tokens) const {
  const std::size_t last = tokenizer_.spelling(tokens.back()).size();
  std::string tail;
  for (auto token = tokens.rbegin();
       token != tokens.rend() && tail.size() < last + longest_stop_string; ++token) {
    tail.insert(0, tokenizer_.spelling(*token));
  }
  return std::ranges::any_of(stop_strings_, [&](const std::string& stop) {
    const std::size_t reach = std::min(tail.size(), last + stop.size() - 1);
    return tail.find(stop, tail.size() - reach) != std::string::npos;
  });
}

EngineOptions RequestMaker::complete(EngineOptions options) const {
  options.repetition_penalty = repetition_penalty_;
  if (!stop_strings_.empty()) {
    options.stops = [this](std::span<const Token> tokens) { return ends_a_stop_string(tokens); };
  }
  return options;
}

}  // namespace tenon::generate
