// The words that an instruction-tuned model expects around a question.
#pragma once

#include <filesystem>

#include "generate/jinja/syntax.hpp"
#include "hub/tokenizer.hpp"

namespace tenon::generate {

class ChatFormat {
 public:
  // Throws if the folder has no chat template, or one that cannot be run exactly.
  ChatFormat(const std::filesystem::path& folder, hub::Tokenizer tokenizer);

  // What looks like a special token in `question` stays plain text.
  std::vector<hub::Token> encode(const std::string& question) const;

 private:
  std::string render(const std::string& question) const;

  hub::Tokenizer tokenizer_;
  jinja::Node program_;
};

}  // namespace tenon::generate
