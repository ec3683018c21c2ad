#include "generate/chat.hpp"

#include <cstring>

#include "common/text.hpp"
#include "hub/json.hpp"
#include "hub/model_folder.hpp"

namespace tenon::generate {
namespace {

// Stands for the question, to show where the template puts it. It is a noncharacter.
constexpr std::string_view marker = "\uFDD0";

std::string read_template(const std::filesystem::path& folder) {
  if (const auto path = folder / "chat_template.jinja"; hub::is_there(path)) {
    return examples::read_text_file(path, "UTF-8", 1);
  }
  const hub::Json field =
      hub::Json::read_if_there(folder / "tokenizer_config.json")["chat_template"];
  if (!field.is_list() && !field.is_object()) return field.text_or("");
  hub::Json chosen = field.is_object() ? field["default"] : field;
  for (const hub::Json& named : field.is_list() ? field.list() : std::vector<hub::Json>()) {
    if (named["name"].text() == "default") chosen = named["template"];
  }
  if (!chosen.is_text()) field.refuse("it has no template named default");
  return chosen.text();
}

}  // namespace

ChatFormat::ChatFormat(const std::filesystem::path& folder, hub::Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)) {
  const std::string source = read_template(folder);
  if (source.empty()) {
    throw std::runtime_error(folder.string() + " has no chat template; leave out --chat");
  }
  try {
    program_ = jinja::parse(source);
    encode(std::string(marker));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(folder.string() + ": " + error.what() +
                             "; leave out --chat, and write the format out in the prompt");
  }
}

std::string ChatFormat::render(const std::string& question) const {
  return jinja::render(program_, tokenizer_.roles(), question);
}

std::vector<hub::Token> ChatFormat::encode(const std::string& question) const {
  const std::string frame = render(std::string(marker)), whole = render(question);
  const std::size_t place = frame.find(marker);
  if (place == std::string::npos || place != frame.rfind(marker)) {
    throw std::runtime_error("the chat template does not hold the question exactly once");
  }
  const std::string before = frame.substr(0, place), after = frame.substr(place + marker.size());
  if (whole.starts_with(before) && std::string_view(whole).substr(place).ends_with(after)) {
    const std::string own = whole.substr(place, whole.size() - place - after.size());
    if (memmem(question.data(), question.size(), own.data(), own.size()) != nullptr) {
      return tokenizer_.encode_between(before, own, after);
    }
  }
  // The template's words depend on this question, so they cannot be told from the user's.
  if (tokenizer_.encode_between("", question, "") != tokenizer_.encode_between(question, "", "")) {
    throw std::runtime_error("the chat template cannot keep this prompt's special tokens as text");
  }
  return tokenizer_.encode_between(whole, "", "");
}

}  // namespace tenon::generate
