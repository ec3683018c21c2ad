#include "alphabet.hpp"

#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <charconv>

#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using hub::Json;

constexpr std::int64_t largest_token = 1 << 20;
constexpr std::size_t longest_name = 256;

std::string utf8(const icu::UnicodeString& text) {
  std::string bytes;
  return text.toUTF8String(bytes);
}

// A token is written as its text, or as an object that holds it.
std::string content_or(const Json& token, const std::string& absent) {
  return token.is_object() ? token["content"].text() : token.text_or(absent);
}

// What clean_up_tokenization_spaces asks for.
void clean_up(icu::UnicodeString& text) {
  for (const icu::UnicodeString spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text.findAndReplace(spaced, icu::UnicodeString(spaced).trim());
  }
}

}  // namespace

Alphabet::Alphabet(const std::filesystem::path& folder, const Json& pad_token_id) {
  const Json config = Json::read_if_there(folder / "tokenizer_config.json");
  const std::string kind = config["tokenizer_class"].text_or("Wav2Vec2CTCTokenizer");
  if (kind != "Wav2Vec2CTCTokenizer" && kind != "Wav2Vec2Tokenizer") {
    config["tokenizer_class"].refuse("only Wav2Vec2CTCTokenizer is supported");
  }
  Json vocabulary = Json::read(folder / "vocab.json");
  if (const Json language = config["target_lang"]) {
    vocabulary = vocabulary[language.text()];
    if (!vocabulary) language.refuse("vocab.json has no such language");
  }
  const auto add_all = [&](const Json& table) {
    for (const auto& [name, id] : table.fields()) {
      add(name, static_cast<std::int32_t>(id.integer(0, largest_token)));
    }
  };
  add_all(vocabulary);

  // The two older files count only where the config does not list the added tokens.
  const Json added = config["added_tokens_decoder"];
  for (const auto& [number, token] : added.fields()) {
    std::int32_t id = -1;
    const char* const end = number.data() + number.size();
    if (std::from_chars(number.data(), end, id).ptr != end || id < 0) {
      token.refuse("its key must be a token's number");
    }
    add(content_or(token, ""), id);
  }
  if (!added) add_all(Json::read_if_there(folder / "added_tokens.json"));
  const Json older = added ? config : Json::read_if_there(folder / "special_tokens_map.json");
  const auto special = [&](const char* key) { return older[key] ? older[key] : config[key]; };

  const Json pad = special("pad_token");
  blank_ = find(content_or(pad, "<pad>"));
  if (blank_ < 0 && pad) pad.refuse("the vocabulary has no such token to serve as the blank");
  if (blank_ < 0) blank_ = static_cast<std::int32_t>(pad_token_id.integer(0, largest_token));
  start_ = content_or(special("bos_token"), "<s>");
  end_ = content_or(special("eos_token"), "</s>");
  unknown_ = content_or(special("unk_token"), "<unk>");
  delimiter_ = content_or(special("word_delimiter_token"), "|");
  delimiter_text_ = config["replace_word_delimiter_char"].text_or(" ");
  lowers_ = config["do_lower_case"].boolean_or(false);
  cleans_up_ = config["clean_up_tokenization_spaces"].boolean_or(false);
}

void Alphabet::add(const std::string& name, std::int32_t token) {
  if (name.size() > longest_name) {
    throw Error(ErrorCode::bad_data, "token " + std::to_string(token) + " of the vocabulary is " +
                                         "longer than the limit of " +
                                         std::to_string(longest_name) + " bytes");
  }
  if (names_.emplace(token, name).second) tokens_.emplace(name, token);
  name_sizes_.insert(name.size());
}

std::int32_t Alphabet::find(std::string_view name) const {
  const auto found = tokens_.find(name);
  return found == tokens_.end() || found->second == blank_ ? -1 : found->second;
}

std::int32_t Alphabet::take_token(std::string_view& text) const {
  const UChar32 letter = icu::UnicodeString::fromUTF8(text.substr(0, 4)).char32At(0);
  const std::string character = utf8(letter);
  // A token of several characters, such as "ch" or "<unk>", comes first.
  for (const std::size_t size : name_sizes_) {
    if (size <= character.size() || size > text.size()) continue;
    if (const std::int32_t token = find(text.substr(0, size)); token >= 0) {
      text.remove_prefix(size);
      return token;
    }
  }
  text.remove_prefix(std::min(character.size(), text.size()));
  // A vocabulary usually has one case only, and a plain apostrophe.
  const std::string upper = utf8(u_toupper(letter));
  for (const std::string& name :
       {letter == ' ' ? delimiter_
        : lowers_     ? upper
                      : character,
        upper, character, utf8(letter == u'\u2019' ? '\'' : u_tolower(letter))}) {
    if (const std::int32_t token = find(name); token >= 0) return token;
  }
  throw Error(ErrorCode::bad_data, "'" + character + "' is not in the model's vocabulary");
}

std::vector<std::int32_t> Alphabet::spell(std::string_view text) const {
  std::vector<std::int32_t> labels;
  // Transcripts in the form "<s> words </s>" are common.
  if (text.starts_with(start_)) {
    if (start_token() >= 0) labels.push_back(start_token());
    text.remove_prefix(start_.size() + (text.starts_with(start_ + " ") ? 1 : 0));
  }
  if (text.ends_with(end_)) text.remove_suffix(end_.size() + (text.ends_with(" " + end_) ? 1 : 0));
  while (!text.empty()) labels.push_back(take_token(text));
  return labels;
}

std::string Alphabet::read(std::span<const std::int32_t> path) const {
  std::string bytes;
  const std::string* before = nullptr;
  for (const std::int32_t token : path) {
    if (token < 0) throw Error(ErrorCode::bad_data, "the model's scores are not numbers");
    const auto found = names_.find(token);
    const std::string& name = found == names_.end() ? unknown_ : found->second;
    if (token != blank_ && (before == nullptr || name != *before)) {
      bytes += name == delimiter_ ? delimiter_text_ : name;
    }
    before = token == blank_ ? nullptr : &name;
  }
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(bytes).trim();
  if (lowers_) text.toLower(icu::Locale::getRoot());
  if (cleans_up_) clean_up(text);
  return utf8(text);
}

}  // namespace tenon::speech
