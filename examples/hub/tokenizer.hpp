// Byte-level byte-pair encoding, as a tokenizer.json describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::hub {

using Token = std::int32_t;

class Tokenizer {
 public:
  static constexpr std::size_t most_text_mib = 8;

  // Also reads the tokenizer's other files in that folder. Throws, naming the field, for a
  // tokenizer of another kind.
  explicit Tokenizer(const std::filesystem::path& tokenizer_json);

  // As the `tokenizers` package does it: special tokens in `text` are recognised, and those that
  // the file puts around every text are added. Throws if `text` is too long or not UTF-8.
  std::vector<Token> encode(std::string_view text) const;
  // The three as one text, with nothing added. What looks like a special token in `text` stays
  // plain text, so a user's words cannot pass for the format around them.
  std::vector<Token> encode_between(std::string_view before, std::string_view text,
                                    std::string_view after) const;

  // What a token spells, which may be part of a character. An unknown one spells nothing.
  std::string_view spelling(Token token) const;
  // The same, but nothing for a special token.
  std::string_view bytes(Token token) const;
  // Valid UTF-8, without the special tokens.
  std::string decode(std::span<const Token> tokens) const;

  // The token that the file writes as `name`, such as "<|endoftext|>".
  std::optional<Token> find(const std::string& name) const;
  // The special tokens' texts, under names such as "bos_token".
  const std::map<std::string, std::string>& roles() const;

 private:
  class Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace tenon::hub
