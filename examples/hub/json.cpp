#include "hub/json.hpp"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <stdexcept>

#include "hub/utf8.hpp"

namespace tenon::hub {
namespace {

const nlohmann::json& node(const void* value) {
  static const nlohmann::json absent;
  return value == nullptr ? absent : *static_cast<const nlohmann::json*>(value);
}

std::string describe(const nlohmann::json& value) {
  constexpr std::size_t longest = 60;
  if (value.is_null()) return "missing";
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump();
  return text.size() <= longest ? text : repair_utf8(text.substr(0, longest)) + "...";
}

}  // namespace

struct Json::Document {
  std::string source;
  nlohmann::json root;
};

Json Json::read(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string() + ": " + std::strerror(errno));
  std::ostringstream text;
  text << file.rdbuf();
  return parse(text.view(), path);
}

Json Json::parse(std::string_view text, const std::string& source) {
  try {
    const auto document = std::make_shared<Document>();
    document->source = source;
    document->root = nlohmann::json::parse(text);
    return {document, &document->root, {}};
  } catch (const nlohmann::json::exception& error) {
    // The library's message begins with its own error number, in brackets.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    if (const auto column = reason.find("column");
        column != std::string_view::npos && text.find('\n') == std::string_view::npos) {
      reason.remove_prefix(column);
    }
    throw std::runtime_error(source + ": not valid JSON: " + repair_utf8(reason.substr(0, 200)));
  }
}

Json::operator bool() const { return !node(value_).is_null(); }
bool Json::is_text() const { return node(value_).is_string(); }
bool Json::is_list() const { return node(value_).is_array(); }

Json Json::operator[](const std::string& key) const {
  const nlohmann::json& object = node(value_);
  if (*this && !object.is_object()) refuse("it must be an object");
  const auto found = object.find(key);
  return {document_, found == object.end() ? nullptr : &*found,
          field_.empty() ? key : field_ + "." + key};
}

bool Json::boolean() const {
  if (!node(value_).is_boolean()) refuse("it must be true or false");
  return node(value_).get<bool>();
}

std::int64_t Json::integer(std::int64_t least, std::int64_t most) const {
  const nlohmann::json& value = node(value_);
  // Data-frame libraries write 3 as 3.0 in a column that has gaps.
  const bool whole_float =
      value.is_number_float() && std::abs(number()) <= 0x1p53 && std::trunc(number()) == number();
  if (!value.is_number_integer() && !whole_float) refuse("it must be a whole number");
  const auto whole = value.get<std::int64_t>();
  if (whole > most || (value.is_number_unsigned() && whole < 0)) {
    refuse("it must be at most " + std::to_string(most));
  }
  if (whole < least) refuse("it must be at least " + std::to_string(least));
  return whole;
}

double Json::number() const {
  if (!node(value_).is_number()) refuse("it must be a number");
  return node(value_).get<double>();
}

const std::string& Json::text() const {
  if (!is_text()) refuse("it must be a string");
  return node(value_).get_ref<const std::string&>();
}

std::vector<Json> Json::list() const {
  if (*this && !is_list()) refuse("it must be a list");
  std::vector<Json> items;
  for (const nlohmann::json& item : node(value_)) {
    items.push_back({document_, &item, field_ + "[" + std::to_string(items.size()) + "]"});
  }
  return items;
}

std::vector<std::pair<std::string, Json>> Json::fields() const {
  const nlohmann::json& object = node(value_);
  if (*this && !object.is_object()) refuse("it must be an object");
  std::vector<std::pair<std::string, Json>> members;
  for (auto member = object.begin(); member != object.end(); ++member) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

void Json::refuse(const std::string& problem) const {
  throw std::runtime_error(document_->source + ": " + (field_.empty() ? "the whole" : field_) +
                           " is " + describe(node(value_)) + ", but " + problem);
}

}  // namespace tenon::hub
