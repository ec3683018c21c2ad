#include "hub/tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <queue>
#include <stdexcept>
#include <unordered_map>

#include "common/text.hpp"
#include "hub/json.hpp"

namespace tenon::hub {
namespace {

constexpr Token no_token = -1;
constexpr std::int64_t largest_id = 1 << 24;

// Cuts text before and after each match of a regular expression.
class Splitter {
 public:
  explicit Splitter(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE place = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_UCP, &error, &place, nullptr));
    if (!code_) throw std::runtime_error("cannot compile the tokenizer's pattern " + pattern);
  }

  // `text` is valid UTF-8.
  void split(std::string_view text, std::vector<std::string_view>& pieces) const {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    std::size_t done = 0;
    while (done < text.size()) {
      const int status =
          pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                      PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
      if (status == PCRE2_ERROR_NOMATCH) break;
      if (status < 0) throw std::runtime_error("the tokenizer's pattern gave up on this text");
      const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
      if (range[0] > done) pieces.push_back(text.substr(done, range[0] - done));
      pieces.push_back(text.substr(range[0], range[1] - range[0]));
      done = range[1];
    }
    if (done < text.size()) pieces.push_back(text.substr(done));
  }

 private:
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

// Contractions; runs of letters, digits or other signs, each with a leading space; white space.
// PCRE2's own \s would also take U+180E, which Unicode no longer counts as a space.
std::string word_pattern() {
  const std::string space = R"(\t-\r\x{85}\p{Z})";
  return R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{L}\p{N})" + space + "]+|[" + space +
         "]+(?![^" + space + "])|[" + space + "]+";
}

// The file writes each byte as a visible character: Latin-1's as themselves, the rest from U+0100.
std::array<std::string, 256> byte_alphabet() {
  std::array<std::string, 256> alphabet;
  int next_spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int point = visible ? byte : next_spare++;
    if (point >= 0x80) alphabet[byte] += static_cast<char>(0xC0 | point >> 6);
    alphabet[byte] += static_cast<char>(point < 0x80 ? point : 0x80 | (point & 0x3F));
  }
  return alphabet;
}

std::uint64_t pair_key(Token left, Token right) {
  return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
}

}  // namespace

class Tokenizer::Tables {
 public:
  explicit Tables(const Json& file) {
    const Json model = file["model"];
    if (model["type"].text_or("BPE") != "BPE") model["type"].refuse("only BPE is supported");
    if (file["normalizer"]) file["normalizer"]["type"].refuse("no normalizer is supported");
    if (!read_splitters(file["pre_tokenizer"])) {
      file["pre_tokenizer"].refuse("only tokenizers with a ByteLevel step are supported");
    }
    read_vocabulary(model);
    read_merges(model);
    for (const Json& token : file["added_tokens"].list()) read_added_token(token);
    read_framing(file["post_processor"]);
  }

  // Special tokens are not looked for in the bytes from `plain_begin` up to `plain_end`.
  void encode(std::string_view text, std::size_t plain_begin, std::size_t plain_end,
              std::vector<Token>& tokens) const {
    if (examples::repair_utf8(text) != text)
      throw std::runtime_error("the text is not valid UTF-8");
    std::size_t done = 0;
    for (std::size_t place = 0; place < text.size();) {
      const Added* longest = nullptr;
      for (const Added& added : added_[static_cast<unsigned char>(text[place])]) {
        const bool in_plain = place < plain_end && place + added.text.size() > plain_begin;
        if (!(added.special && in_plain) && text.substr(place).starts_with(added.text) &&
            (longest == nullptr || added.text.size() > longest->text.size())) {
          longest = &added;
        }
      }
      if (longest == nullptr) {
        ++place;
        continue;
      }
      encode_plain(text.substr(done, place - done), tokens);
      tokens.push_back(longest->token);
      done = place += longest->text.size();
    }
    encode_plain(text.substr(done), tokens);
  }

  std::unordered_map<std::string, Token> by_name;
  std::vector<std::string> spellings;
  std::vector<Token> opening, closing;

 private:
  struct Added {
    std::string text;
    Token token;
    bool special;
  };
  struct Merge {
    std::size_t rank;
    Token result;
  };

  // Returns whether there is a ByteLevel step.
  bool read_splitters(const Json& step) {
    if (!step) return false;
    const std::string type = step["type"].text();
    bool byte_level = type == "ByteLevel";
    if (type == "Sequence") {
      for (const Json& inner : step["pretokenizers"].list()) byte_level |= read_splitters(inner);
    } else if (type == "Digits") {
      splitters_.emplace_back(step["individual_digits"].boolean() ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Split") {
      if (step["behavior"].text() != "Isolated") step["behavior"].refuse("it must be Isolated");
      splitters_.emplace_back(step["pattern"]["Regex"].text());
    } else if (byte_level) {
      if (step["add_prefix_space"].boolean()) step["add_prefix_space"].refuse("it must be false");
      if (step["use_regex"].boolean_or(true)) splitters_.emplace_back(word_pattern());
    } else {
      step["type"].refuse("only ByteLevel, Digits, Split and Sequence are supported");
    }
    return byte_level;
  }

  Token define(const std::string& name, const Json& id, std::string spelling) {
    const auto token = static_cast<Token>(id.integer(0, largest_id));
    by_name[name] = token;
    if (token >= std::ssize(spellings)) spellings.resize(token + 1);
    spellings[token] = std::move(spelling);
    return token;
  }

  void read_vocabulary(const Json& model) {
    for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[key].text_or("").empty()) model[key].refuse("it must be empty");
    }
    std::unordered_map<std::string, char> byte_of;
    for (int byte = 0; byte < 256; ++byte) byte_of[alphabet_[byte]] = static_cast<char>(byte);
    for (const auto& [name, id] : model["vocab"].fields()) {
      std::string spelling;
      for (std::size_t place = 0; place < name.size();) {
        const std::string letter = name.substr(place, (name[place] & 0x80) == 0 ? 1 : 2);
        const auto byte = byte_of.find(letter);
        spelling += byte == byte_of.end() ? letter : std::string(1, byte->second);
        place += letter.size();
      }
      define(name, id, std::move(spelling));
    }
    if (by_name.empty()) model["vocab"].refuse("it must list the tokens");
    const Json unknown = model["unk_token"];
    const Token stand_in = unknown ? require(unknown.text(), unknown) : no_token;
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = by_name.find(alphabet_[byte]);
      byte_tokens_[byte] = found == by_name.end() ? stand_in : found->second;
    }
  }

  Token require(const std::string& name, const Json& where) const {
    const auto found = by_name.find(name);
    if (found == by_name.end()) where.refuse("the vocabulary has no '" + name + "'");
    return found->second;
  }

  // A merge is written "left right", or ["left", "right"].
  void read_merges(const Json& model) {
    whole_words_first_ = model["ignore_merges"].boolean_or(false);
    std::size_t rank = 0;
    for (const Json& merge : model["merges"].list()) {
      std::vector<std::string> parts;
      if (merge.is_list()) {
        for (const Json& part : merge.list()) parts.push_back(part.text());
      } else if (const auto space = merge.text().find(' '); space != std::string::npos) {
        parts = {merge.text().substr(0, space), merge.text().substr(space + 1)};
      }
      if (parts.size() != 2) merge.refuse("a merge has two parts");
      merges_[pair_key(require(parts[0], merge), require(parts[1], merge))] = {
          rank++, require(parts[0] + parts[1], merge)};
    }
  }

  void read_added_token(const Json& added) {
    for (const char* key : {"single_word", "lstrip", "rstrip"}) {
      if (added[key].boolean_or(false)) added[key].refuse("it must be false");
    }
    const std::string text = added["content"].text();
    if (text.empty()) return;
    const bool special = added["special"].boolean_or(false);
    const Token token = define(text, added["id"], special ? "" : text);
    added_[static_cast<unsigned char>(text[0])].push_back({text, token, special});
  }

  void read_framing(const Json& step) {
    const std::string type = step["type"].text_or("ByteLevel");
    if (type == "Sequence") {
      for (const Json& inner : step["processors"].list()) read_framing(inner);
    } else if (type == "TemplateProcessing") {
      std::vector<Token>* side = &opening;
      for (const Json& part : step["single"].list()) {
        if (part["Sequence"]) {
          side = &closing;
          continue;
        }
        const Json special = step["special_tokens"][part["SpecialToken"]["id"].text()];
        for (const Json& id : special["ids"].list()) side->push_back(id.integer(0, largest_id));
      }
    } else if (type != "ByteLevel") {
      step["type"].refuse("only ByteLevel, TemplateProcessing and Sequence are supported");
    }
  }

  void encode_plain(std::string_view text, std::vector<Token>& tokens) const {
    std::vector<std::string_view> words{text};
    for (const Splitter& splitter : splitters_) {
      std::vector<std::string_view> finer;
      for (const std::string_view word : words) splitter.split(word, finer);
      words = std::move(finer);
    }
    for (const std::string_view word : words) encode_word(word, tokens);
  }

  void encode_word(std::string_view word, std::vector<Token>& tokens) const {
    if (whole_words_first_) {
      std::string name;
      for (const unsigned char byte : word) name += alphabet_[byte];
      if (const auto whole = by_name.find(name); whole != by_name.end()) {
        tokens.push_back(whole->second);
        return;
      }
    }
    std::vector<Token> parts;
    for (const unsigned char byte : word) {
      if (byte_tokens_[byte] != no_token) parts.push_back(byte_tokens_[byte]);
    }
    merge_parts(parts);
    std::erase(parts, no_token);
    tokens.insert(tokens.end(), parts.begin(), parts.end());
  }

  // Joins neighbours, lowest rank first and then leftmost, leaving `no_token` in the right one's
  // place. The queue keeps a word of any length from taking quadratic time.
  void merge_parts(std::vector<Token>& parts) const {
    const std::ptrdiff_t count = std::ssize(parts);
    std::vector<std::ptrdiff_t> previous(count), next(count);
    for (std::ptrdiff_t i = 0; i < count; ++i) {
      previous[i] = i - 1;
      next[i] = i + 1;
    }
    const auto merge_at = [&](std::ptrdiff_t left) -> const Merge* {
      if (left < 0 || parts[left] == no_token || next[left] == count) return nullptr;
      const auto found = merges_.find(pair_key(parts[left], parts[next[left]]));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Candidate = std::pair<std::size_t, std::ptrdiff_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto offer = [&](std::ptrdiff_t left) {
      if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
    };
    for (std::ptrdiff_t i = 0; i < count; ++i) offer(i);
    while (!queue.empty()) {
      const auto [rank, left] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
      parts[left] = merge->result;
      parts[next[left]] = no_token;
      next[left] = next[next[left]];
      if (next[left] < count) previous[next[left]] = left;
      offer(previous[left]);
      offer(left);
    }
  }

  std::array<std::string, 256> alphabet_ = byte_alphabet();
  std::array<Token, 256> byte_tokens_{};
  std::array<std::vector<Added>, 256> added_;  // by first byte
  std::vector<Splitter> splitters_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  bool whole_words_first_ = false;
};

Tokenizer::Tokenizer(const std::filesystem::path& tokenizer_json)
    : tables_(std::make_shared<Tables>(Json::read(tokenizer_json))) {}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens = tables_->opening;
  tables_->encode(text, 0, 0, tokens);
  tokens.insert(tokens.end(), tables_->closing.begin(), tables_->closing.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_between(std::string_view before, std::string_view text,
                                             std::string_view after) const {
  std::vector<Token> tokens;
  tables_->encode(std::string(before).append(text).append(after), before.size(),
                  before.size() + text.size(), tokens);
  return tokens;
}

std::string_view Tokenizer::bytes(Token token) const {
  if (token < 0 || token >= std::ssize(tables_->spellings)) return {};
  return tables_->spellings[token];
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += bytes(token);
  return examples::repair_utf8(text);
}

std::optional<Token> Tokenizer::find(const std::string& name) const {
  const auto found = tables_->by_name.find(name);
  return found == tables_->by_name.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tenon::hub
