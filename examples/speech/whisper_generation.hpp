// How a Whisper folder asks to be decoded, read as transformers' `generate` reads it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "hub/json.hpp"
#include "hub/tokenizer.hpp"

namespace tenon::speech {

// "de", for "German", "DE" or "<|de|>".
std::string language_code(std::string name);

class WhisperGeneration {
 public:
  // Which tokens a step may choose.
  enum Choice : std::uint8_t { later_word, first_word, any_language, choice_count };
  // Stands in the prompt where the model is to detect the language.
  static constexpr hub::Token detected = -1;

  WhisperGeneration(const std::filesystem::path& folder, const hub::Json& config,
                    std::int64_t classes);

  // The tokens before the text.
  const std::vector<hub::Token>& prompt() const { return prompt_; }
  // Those that end a text. The first is the one to learn.
  const std::vector<hub::Token>& ends() const { return ends_; }
  // [choice_count, classes], to be added to the logits.
  std::vector<float> penalties() const;

  // Takes a code or an English name, in place of the folder's language.
  void set_language(const std::string& name);
  // As Model::set_prompt.
  void set_prompt(const std::string& language, const std::string& task);
  // The code of a language's token, or "" for any other.
  std::string language_of(hub::Token token) const;
  // As Model::prompt_settings.
  std::map<std::string, std::string> prompt_settings() const;

  // Throws, naming it, for a setting that asks for more than the likeliest token at each step.
  void require_greedy() const;
  // The most tokens in a window's text: `room`, unless the folder sets a lower limit.
  std::int64_t most_words(std::int64_t room) const;

 private:
  hub::Token token(const hub::Json& id) const;
  // Absent if the model has no such language.
  hub::Json find_language(const std::string& name) const;
  void make_prompt(const hub::Json& language);

  hub::Json file_;
  hub::Json forced_;
  std::int64_t classes_;
  std::string task_;  // empty if nothing names one
  std::vector<hub::Token> prompt_;
  std::vector<hub::Token> ends_;
};

}  // namespace tenon::speech
