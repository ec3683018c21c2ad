// Reading JSON, with errors that say which field of which file is wrong.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tenon::hub {

// A value in a document, or the absence of one. Asking for the wrong type throws.
class Json {
 public:
  // The file may begin with a byte order mark.
  static Json read(const std::filesystem::path& path);
  // `source` names the text in errors.
  static Json parse(std::string_view text, const std::string& source);

  // False for null, and for a field that is not there.
  explicit operator bool() const;
  bool is_text() const;
  bool is_list() const;

  // A field of an object. An absent value has only absent fields.
  Json operator[](const std::string& key) const;

  bool boolean() const;
  std::int64_t integer(std::int64_t least = std::numeric_limits<std::int64_t>::min(),
                       std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  double number() const;
  const std::string& text() const;
  // These two are empty for an absent value.
  std::vector<Json> list() const;
  std::vector<std::pair<std::string, Json>> fields() const;

  bool boolean_or(bool absent) const { return *this ? boolean() : absent; }
  std::int64_t integer_or(std::int64_t absent) const { return *this ? integer() : absent; }
  double number_or(double absent) const { return *this ? number() : absent; }
  std::string text_or(const std::string& absent) const { return *this ? text() : absent; }

  // Throws "SOURCE: FIELD is VALUE, but `problem`".
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const void* value, std::string field)
      : document_(std::move(document)), value_(value), field_(std::move(field)) {}

  std::shared_ptr<const Document> document_;
  const void* value_;  // a node of the document, whose type stays out of this header
  std::string field_;
};

}  // namespace tenon::hub
