// The tokens that a folder adds to a tokenizer's vocabulary, and that are never split.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "hub/json.hpp"

namespace tenon::hub {

struct AddedToken {
  std::string text;
  bool special;
  bool normalized;  // it is looked for only in what the others leave
};

struct AddedTokens {
  // From tokenizer.json, which is `file`, from tokenizer_config.json, which is `settings`, and from
  // the files that older folders have in place of its added_tokens_decoder.
  AddedTokens(const std::filesystem::path& folder, const Json& file, const Json& settings);

  // As transformers adds them: the order decides new ids, and the last mention decides the flags.
  std::vector<AddedToken> in_order;
  std::map<std::string, std::string> roles;  // such as "bos_token", and its text
};

}  // namespace tenon::hub
