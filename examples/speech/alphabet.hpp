// The classes of a CTC head as text, as transformers' Wav2Vec2CTCTokenizer reads a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "hub/json.hpp"

namespace tenon::speech {

class Alphabet {
 public:
  // `pad_token_id`, from the model's config, is the blank if the tokenizer's files know of none.
  Alphabet(const std::filesystem::path& folder, const hub::Json& pad_token_id);

  std::int32_t blank() const { return blank_; }
  // -1 if there is none.
  std::int32_t start_token() const { return find(start_); }

  // Throws for a character that the vocabulary has in neither case.
  std::vector<std::int32_t> spell(std::string_view text) const;
  // Merges repeats, then drops blanks.
  std::string read(std::span<const std::int32_t> path) const;

 private:
  void add(const std::string& name, std::int32_t token);
  // -1 for the blank too.
  std::int32_t find(std::string_view name) const;
  // The token with which `text` begins, which it then loses.
  std::int32_t take_token(std::string_view& text) const;

  std::map<std::string, std::int32_t, std::less<>> tokens_;
  std::map<std::int32_t, std::string> names_;
  std::set<std::size_t, std::greater<>> name_sizes_;
  std::int32_t blank_ = -1;
  std::string start_;
  std::string end_;
  std::string unknown_;
  std::string delimiter_;
  std::string delimiter_text_;
  bool lowers_ = false;
  bool cleans_up_ = false;
};

}  // namespace tenon::speech
