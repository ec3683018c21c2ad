#include "hub/tokenizer.hpp"

#include <algorithm>
#include <array>
#include <queue>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "common/text.hpp"
#include "hub/added_tokens.hpp"
#include "hub/splitter.hpp"

namespace tenon::hub {
namespace {

constexpr Token no_token = -1;
constexpr std::int64_t largest_id = 1 << 24;
constexpr std::size_t most_splitters = 64;
constexpr std::size_t most_framing_tokens = 256;

// Contractions; runs of letters, digits or other signs, each with a leading space; white space.
constexpr std::string_view word_pattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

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

// Calls `use` for `step` or, if that is a Sequence, for each step in its list `key`.
template <typename Use>
void for_each_step(const Json& step, const char* key, const Use& use) {
  if (!step) return;
  if (step["type"].text() != "Sequence") return use(step);
  for (const Json& inner : step[key].list()) for_each_step(inner, key, use);
}

void refuse_other_settings(const Json& file, const Json& settings) {
  const Json model = file["model"];
  if (model["type"].text_or("BPE") != "BPE") model["type"].refuse("only BPE is supported");
  if (model["dropout"].number_or(0) != 0) model["dropout"].refuse("it must be null");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].text_or("").empty()) model[key].refuse("it must be empty");
  }
  for_each_step(file["normalizer"], "normalizers",
                [](const Json& step) { step["type"].refuse("no normalizer is supported"); });
  for_each_step(file["decoder"], "decoders", [](const Json& step) {
    if (step["type"].text() != "ByteLevel") step["type"].refuse("it must be ByteLevel");
  });
  const auto must_be_off = [&](const char* key) {
    if (settings[key].boolean_or(false)) settings[key].refuse("it must be false");
  };
  must_be_off("split_special_tokens");
  must_be_off("fix_mistral_regex");
  // These classes take the steps from tokenizer.json alone.
  const std::string kind = settings["tokenizer_class"].text_or("TokenizersBackend");
  if (kind != "TokenizersBackend" && !kind.starts_with("PreTrained") &&
      !kind.starts_with("Llama")) {
    must_be_off("add_prefix_space");
  }
}

}  // namespace

class Tokenizer::Tables {
 public:
  struct Added {
    Token token;
    bool special, normalized;
  };

  explicit Tables(const std::filesystem::path& path) {
    const Json file = Json::read(path);
    const Json settings = Json::read_if_there(path.parent_path() / "tokenizer_config.json");
    refuse_other_settings(file, settings);
    for (int byte = 0; byte < 256; ++byte) byte_of_[alphabet_[byte]] = static_cast<char>(byte);
    for_each_step(file["pre_tokenizer"], "pretokenizers",
                  [&](const Json& step) { read_splitter(step); });
    if (!byte_level_) {
      file["pre_tokenizer"].refuse("only tokenizers with a ByteLevel step are supported");
    }
    read_vocabulary(file["model"]);
    read_merges(file["model"]);
    add_tokens({path.parent_path(), file, settings});
    for_each_step(file["post_processor"], "processors",
                  [&](const Json& step) { read_framing(step); });
  }

  // Special tokens are not looked for in `plain`, which is a part of `text`.
  void encode(std::string_view text, std::string_view plain, std::vector<Token>& tokens) const {
    if (text.size() > most_text_mib << 20) {
      throw std::runtime_error("the text is longer than the limit of " +
                               std::to_string(most_text_mib) + " MiB");
    }
    if (examples::repair_utf8(text) != text) {
      throw std::runtime_error("the text is not valid UTF-8");
    }
    encode_added(text, plain, false, tokens);
  }

  std::unordered_map<std::string, Token> vocabulary;
  std::map<std::string, Added, std::less<>> added;
  std::unordered_map<Token, std::string> spellings;
  std::unordered_set<Token> special;
  std::map<std::string, std::string> roles;
  std::vector<Token> opening, closing;

 private:
  struct Merge {
    std::size_t rank;
    Token result;
  };

  void read_splitter(const Json& step) {
    const std::string& type = step["type"].text();
    std::vector<Splitter>& splitters = byte_level_ ? later_splitters_ : splitters_;
    if (splitters.size() == most_splitters) step.refuse("the limit is 64 splitters in a row");
    if (type == "Digits") {
      splitters.emplace_back(step["individual_digits"].boolean() ? R"(\p{N})" : R"(\p{N}+)", step);
    } else if (type == "Split") {
      if (step["behavior"].text() != "Isolated") step["behavior"].refuse("it must be Isolated");
      const Json pattern = step["pattern"]["Regex"];
      splitters.emplace_back(pattern.text(), pattern);
    } else if (type == "ByteLevel" && !byte_level_) {
      if (step["add_prefix_space"].boolean()) step["add_prefix_space"].refuse("it must be false");
      if (step["use_regex"].boolean_or(true)) splitters.emplace_back(word_pattern, step);
      byte_level_ = true;
    } else {
      step["type"].refuse("only one ByteLevel, and Digits, Split and Sequence are supported");
    }
  }

  std::string to_alphabet(std::string_view bytes) const {
    std::string name;
    for (const unsigned char byte : bytes) name += alphabet_[byte];
    return name;
  }

  // A name with a character from outside the alphabet spells itself.
  std::string from_alphabet(std::string_view name) const {
    std::string bytes;
    for (std::size_t place = 0; place < name.size();) {
      const auto byte = byte_of_.find(name.substr(place, (name[place] & 0x80) == 0 ? 1 : 2));
      if (byte == byte_of_.end()) return std::string(name);
      bytes += byte->second;
      place += byte->first.size();
    }
    return bytes;
  }

  void read_vocabulary(const Json& model) {
    for (const auto& [name, id] : model["vocab"].fields()) {
      spellings[vocabulary[name] = id.integer(0, largest_id)] = from_alphabet(name);
    }
    if (vocabulary.empty()) model["vocab"].refuse("it must list the tokens");
    const Json unknown = model["unk_token"];
    const Token stand_in = unknown ? require(unknown.text(), unknown) : no_token;
    for (int byte = 0; byte < 256; ++byte) {
      const auto found = vocabulary.find(alphabet_[byte]);
      byte_tokens_[byte] = found == vocabulary.end() ? stand_in : found->second;
      if (found != vocabulary.end()) continue;
      for (const char* key : {"byte_fallback", unknown ? "fuse_unk" : "byte_fallback"}) {
        if (model[key].boolean_or(false)) model[key].refuse("the vocabulary lacks some bytes");
      }
    }
  }

  Token require(const std::string& name, const Json& where) const {
    const auto found = vocabulary.find(name);
    if (found == vocabulary.end()) {
      where.refuse("the vocabulary has no '" + name.substr(0, 100) + "'");
    }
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

  // A new token takes the next id, whichever one its file gives it.
  void add_tokens(const AddedTokens& tokens) {
    roles = tokens.roles;
    auto next = static_cast<Token>(vocabulary.size());
    for (const auto& [text, is_special, normalized] : tokens.in_order) {
      const auto known = vocabulary.find(text);
      const Token id = added.contains(text)        ? added.at(text).token
                       : known != vocabulary.end() ? known->second
                                                   : next;
      next = std::max(next, id + 1);
      added[text] = {id, is_special, normalized};
      if (known == vocabulary.end()) spellings[id] = text;
      if (is_special) special.insert(id);
    }
  }

  void read_framing(const Json& step) {
    if (step["type"].text() == "ByteLevel") return;
    if (step["type"].text() != "TemplateProcessing" || std::exchange(framed_, true)) {
      step["type"].refuse("only one TemplateProcessing, and ByteLevel and Sequence are supported");
    }
    int texts = 0;
    for (const Json& part : step["single"].list()) {
      if (part["Sequence"]) {
        ++texts;
        continue;
      }
      const Json ids = step["special_tokens"][part["SpecialToken"]["id"].text()]["ids"];
      if (!ids) ids.refuse("the template uses that token");
      std::vector<Token>& side = texts == 0 ? opening : closing;
      for (const Json& id : ids.list()) side.push_back(id.integer(0, largest_id));
      if (side.size() > most_framing_tokens) ids.refuse("the limit is 256 tokens on each side");
    }
    if (texts != 1) step["single"].refuse("it must hold the text once");
  }

  // Takes the leftmost and then longest added tokens: first those that are not `normalized`.
  void encode_added(std::string_view text, std::string_view plain, bool normalized,
                    std::vector<Token>& tokens) const {
    const auto encode_rest = [&](std::string_view rest) {
      normalized ? encode_plain(rest, tokens) : encode_added(rest, plain, true, tokens);
    };
    std::size_t done = 0;
    for (std::size_t place = 0; place < text.size();) {
      auto longest = added.end();
      for (std::size_t length = 1; place + length <= text.size(); ++length) {
        const std::string_view part = text.substr(place, length);
        const auto next = added.lower_bound(part);
        if (next == added.end() || !next->first.starts_with(part)) break;
        const bool hidden = next->second.special && !plain.empty() &&
                            part.data() < plain.data() + plain.size() &&
                            part.data() + length > plain.data();
        if (next->first.size() == length && next->second.normalized == normalized && !hidden) {
          longest = next;
        }
      }
      if (longest == added.end()) {
        ++place;
        continue;
      }
      encode_rest(text.substr(done, place - done));
      tokens.push_back(longest->second.token);
      done = place += longest->first.size();
    }
    encode_rest(text.substr(done));
  }

  void encode_plain(std::string_view text, std::vector<Token>& tokens) const {
    std::vector<std::string_view> words{text};
    for (const Splitter& splitter : splitters_) splitter.split(words);
    for (const std::string_view word : words) {
      // What follows ByteLevel sees each byte as a character of the alphabet.
      const std::string name = to_alphabet(word);
      std::vector<std::string_view> parts{name};
      for (const Splitter& splitter : later_splitters_) splitter.split(parts);
      for (const std::string_view part : parts) encode_word(std::string(part), tokens);
    }
  }

  void encode_word(const std::string& name, std::vector<Token>& tokens) const {
    if (whole_words_first_ && !name.empty() && vocabulary.contains(name)) {
      tokens.push_back(vocabulary.at(name));
      return;
    }
    std::vector<Token> parts;
    for (const unsigned char byte : from_alphabet(name)) {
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
  std::unordered_map<std::string_view, char> byte_of_;
  std::vector<Splitter> splitters_, later_splitters_;  // before ByteLevel, and after it
  std::unordered_map<std::uint64_t, Merge> merges_;
  bool byte_level_ = false, framed_ = false, whole_words_first_ = false;
};

Tokenizer::Tokenizer(const std::filesystem::path& tokenizer_json)
    : tables_(std::make_shared<Tables>(tokenizer_json)) {}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> tokens = tables_->opening;
  tables_->encode(text, {}, tokens);
  tokens.insert(tokens.end(), tables_->closing.begin(), tables_->closing.end());
  return tokens;
}

std::vector<Token> Tokenizer::encode_between(std::string_view before, std::string_view text,
                                             std::string_view after) const {
  std::vector<Token> tokens;
  const std::string whole = std::string(before).append(text).append(after);
  tables_->encode(whole, std::string_view(whole).substr(before.size(), text.size()), tokens);
  return tokens;
}

std::string_view Tokenizer::spelling(Token token) const {
  const auto found = tables_->spellings.find(token);
  return found == tables_->spellings.end() ? std::string_view() : found->second;
}

std::string_view Tokenizer::bytes(Token token) const {
  return tables_->special.contains(token) ? std::string_view() : spelling(token);
}

std::string Tokenizer::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += bytes(token);
  return examples::repair_utf8(text);
}

std::optional<Token> Tokenizer::find(const std::string& name) const {
  if (tables_->added.contains(name)) return tables_->added.at(name).token;
  if (tables_->vocabulary.contains(name)) return tables_->vocabulary.at(name);
  return std::nullopt;
}

const std::map<std::string, std::string>& Tokenizer::roles() const { return tables_->roles; }

}  // namespace tenon::hub
