#include "hub/added_tokens.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace tenon::hub {
namespace {

constexpr std::size_t longest_token = 256;
constexpr std::array standard_roles{"bos_token", "eos_token", "unk_token", "sep_token",
                                    "pad_token", "cls_token", "mask_token"};

AddedToken plain_token(const std::string& text, bool special, const Json& where) {
  if (text.size() > longest_token) where.refuse("the limit for an added token is 256 bytes");
  return {text, special, !special};
}

// It is written as its text, or as an object with flags.
AddedToken read_token(const Json& token, bool special) {
  if (token.is_text()) return plain_token(token.text(), special, token);
  for (const char* key : {"single_word", "lstrip", "rstrip"}) {
    if (token[key].boolean_or(false)) token[key].refuse("it must be false");
  }
  const Json text = token["content"];
  AddedToken read = plain_token(text.text(), special || token["special"].boolean_or(false), text);
  read.normalized = token["normalized"].boolean_or(read.normalized);
  return read;
}

// The tokens that the settings call special, with a role or in a list.
struct SpecialTokens {
  void read(const Json& settings) {
    for (const auto& [key, value] : settings.fields()) {
      if (key.ends_with("_token") && !value) roles.erase(key);
      if (key.ends_with("_token") && (value.is_text() || value.is_object())) {
        roles.insert_or_assign(key, value);
      }
    }
    const Json extra = settings["extra_special_tokens"];
    if (extra.is_object()) {
      for (const auto& [key, value] : extra.fields()) roles.insert_or_assign(key, value);
    }
    const bool newer = extra.is_list() && extra.size() > 0;
    const Json list = newer ? extra : settings["additional_special_tokens"];
    if (listed.empty()) listed = list.list();
  }

  std::vector<Json> in_order() const {
    std::vector<Json> tokens;
    for (const char* role : standard_roles) {
      if (roles.contains(role)) tokens.push_back(roles.at(role));
    }
    for (const auto& role : roles) tokens.push_back(role.second);
    tokens.insert(tokens.end(), listed.begin(), listed.end());
    return tokens;
  }

  std::map<std::string, Json> roles;
  std::vector<Json> listed;
};

const std::string& text_of(const Json& token) {
  return (token.is_text() ? token : token["content"]).text();
}

}  // namespace

AddedTokens::AddedTokens(const std::filesystem::path& folder, const Json& file,
                         const Json& settings) {
  const Json decoder = settings["added_tokens_decoder"];
  SpecialTokens special;
  if (settings["tokenizer_class"].text_or("").starts_with("GPT2Tokenizer")) {
    special.read(Json::parse(R"({"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                                 "unk_token": "<|endoftext|>"})",
                             "GPT2Tokenizer"));
  }
  special.read(settings);
  if (!decoder) special.read(Json::read_if_there(folder / "special_tokens_map.json"));
  std::set<std::string> with_role, all_special;
  for (const auto& [role, token] : special.roles) with_role.insert(roles[role] = text_of(token));
  for (const Json& token : special.in_order()) all_special.insert(text_of(token));

  std::map<std::int64_t, AddedToken> by_id;
  for (const auto& [key, token] : decoder.fields()) {
    std::int64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ptr != key.data() + key.size()) {
      token.refuse("its name must be a token's id");
    }
    by_id[id] = read_token(token, false);
  }
  if (!decoder) {
    for (const auto& [text, id] : Json::read_if_there(folder / "added_tokens.json").fields()) {
      by_id[id.integer(0)] = plain_token(text, all_special.contains(text), id);
    }
  }
  std::map<std::string, AddedToken> known;
  const auto add = [&](const AddedToken& token) {
    if (!token.text.empty()) in_order.push_back(known[token.text] = token);
  };
  for (const Json& token : file["added_tokens"].list()) {
    add(read_token(token, false));
    if (!decoder) by_id.erase(token["id"].integer(0));
  }
  for (auto& [id, token] : by_id) {
    const auto same = known.find(token.text);
    if (same != known.end() && same->second.special == token.special &&
        same->second.normalized == token.normalized) {
      continue;
    }
    token.special |= with_role.contains(token.text);
    add(token);
  }
  for (const Json& token : special.in_order()) {
    if (!known.contains(text_of(token))) add(read_token(token, true));
  }
}

}  // namespace tenon::hub
