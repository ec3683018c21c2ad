#include "hub/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "common/text.hpp"
#include "hub/model_folder.hpp"

namespace tenon::hub {
namespace {

std::string shortened(std::string_view text, std::size_t longest) {
  return examples::repair_utf8(text.substr(0, longest)) + (text.size() > longest ? "..." : "");
}

std::string describe(const nlohmann::json& value) {
  if (value.is_null()) return "missing";
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  return shortened(value.dump(), 60);
}

// Whether `target` is `value` or lies in it. If so, puts the way there before `path`.
bool find_path(const nlohmann::json& value, const void* target, std::string& path) {
  if (&value == target) return true;
  if (!value.is_structured()) return false;
  for (const auto& item : value.items()) {
    if (!find_path(item.value(), target, path)) continue;
    path.insert(0, value.is_array() ? "[" + item.key() + "]" : "." + shortened(item.key(), 60));
    return true;
  }
  return false;
}

// Checks the limits, and respells the numbers that Python writes and standard JSON lacks.
std::string standard_json(std::string_view text, const std::string& source, const char* nan) {
  const auto check = [&](std::size_t count, std::size_t most, const char* what) {
    if (count <= most) return;
    throw std::runtime_error(source + ": the JSON has more than the limit of " +
                             std::to_string(most) + what);
  };
  std::string standard;
  standard.reserve(text.size());
  std::size_t depth = 0, values = 1, copied = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (letter == '[' || letter == '{' || letter == ',') {
      if (letter != ',') check(++depth, Json::most_depth, " levels of nesting");
      check(++values, Json::most_values, " values");
    } else if ((letter == ']' || letter == '}') && depth > 0) {
      --depth;
    } else if (const std::string_view word = letter == 'N' ? "NaN" : "Infinity";
               letter == word[0] && text.substr(at).starts_with(word)) {
      standard.append(text.substr(copied, at - copied)).append(letter == 'N' ? nan : "1e308 ");
      copied = at + word.size();
    }
  }
  standard.append(text.substr(copied));
  return standard;
}

}  // namespace

struct Json::Document {
  std::string source;
  std::shared_ptr<const nlohmann::json> root;
};

const auto& Json::node() const {
  static const nlohmann::json absent;
  return missing_.empty() ? *static_cast<const nlohmann::json*>(nearest_) : absent;
}

Json Json::read(const std::filesystem::path& path) {
  return parse(examples::read_text_file(path, "UTF-8", most_file_mib), path, "\"NaN\"");
}

Json Json::read_if_there(const std::filesystem::path& path) {
  return is_there(path) ? read(path) : parse("null", path);
}

Json Json::parse(std::string_view text, const std::string& source) {
  return parse(text, source, "null");
}

Json Json::parse(std::string_view text, const std::string& source, const char* nan) {
  try {
    const auto root =
        std::make_shared<nlohmann::json>(nlohmann::json::parse(standard_json(text, source, nan)));
    return {std::make_shared<Document>(Document{source, root}), root.get()};
  } catch (const nlohmann::json::exception& error) {
    // The library's message begins with its own error number, in brackets.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    if (const auto column = reason.find("column");
        column != std::string_view::npos && text.find('\n') == std::string_view::npos) {
      reason.remove_prefix(column);
    }
    throw std::runtime_error(source + ": not valid JSON: " + shortened(reason, 200));
  }
}

Json Json::as_document(const std::string& source) const {
  return {std::make_shared<Document>(Document{source, {document_->root, &node()}}), &node()};
}

Json::operator bool() const { return !node().is_null(); }
bool Json::is_boolean() const { return node().is_boolean(); }
bool Json::is_number() const { return node().is_number(); }
bool Json::is_text() const { return node().is_string(); }
bool Json::is_list() const { return node().is_array(); }
bool Json::is_object() const { return node().is_object(); }

Json Json::operator[](const std::string& key) const {
  if (*this && !is_object()) refuse("it must be an object");
  if (const auto found = node().find(key); found != node().end()) return {document_, &*found};
  return {document_, nearest_, missing_ + "." + shortened(key, 60)};
}

bool Json::boolean() const {
  if (!is_boolean()) refuse("it must be true or false");
  return node().get<bool>();
}

std::int64_t Json::integer(std::int64_t least, std::int64_t most) const {
  const nlohmann::json& value = node();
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
  if (!is_number()) refuse("it must be a number");
  return node().get<double>();
}

const std::string& Json::text() const {
  if (!is_text()) refuse("it must be a string");
  return node().get_ref<const std::string&>();
}

std::size_t Json::size() const { return node().size(); }

std::vector<Json> Json::list() const {
  if (*this && !is_list()) refuse("it must be a list");
  std::vector<Json> items;
  items.reserve(node().size());
  for (const nlohmann::json& item : node()) items.push_back({document_, &item});
  return items;
}

std::vector<std::pair<std::string, Json>> Json::fields() const {
  if (*this && !is_object()) refuse("it must be an object");
  std::vector<std::pair<std::string, Json>> members;
  members.reserve(node().size());
  for (const auto& member : node().items()) {
    members.emplace_back(member.key(), Json(document_, &member.value()));
  }
  return members;
}

std::string Json::patched(const Json& patch) const {
  nlohmann::json value = node();
  value.merge_patch(patch.node());
  return value.dump(2) + "\n";
}

void Json::refuse(const std::string& problem) const {
  std::string path = missing_;
  find_path(*document_->root, nearest_, path);
  if (path.starts_with('.')) path.erase(0, 1);
  throw std::runtime_error(document_->source + ": " + (path.empty() ? "the whole" : path) + " is " +
                           describe(node()) + ", but " + problem);
}

}  // namespace tenon::hub
