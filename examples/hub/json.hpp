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
//
// It reads what Python writes, with Infinity as 1e308. A document past one of the limits is refused
// before any of it is built.
class Json {
 public:
  static constexpr std::size_t most_file_mib = 128;
  static constexpr std::size_t most_depth = 128;
  static constexpr std::size_t most_values = 1 << 24;

  // A file of settings, in which NaN is refused as a number. It is UTF-8, unless a byte-order mark
  // says otherwise.
  static Json read(const std::filesystem::path& path);
  // Likewise, but a file that is not there gives an absent value.
  static Json read_if_there(const std::filesystem::path& path);
  // Data, in which NaN counts as null, as it does in a data frame. `source` names it in errors.
  static Json parse(std::string_view text, const std::string& source);

  // This value under a name of its own. Its errors then take no time for the rest of the document.
  Json as_document(const std::string& source) const;

  // False for null, and for a field that is not there.
  explicit operator bool() const;
  bool is_boolean() const;
  bool is_number() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  // A field of an object. An absent value has only absent fields.
  Json operator[](const std::string& key) const;

  bool boolean() const;
  std::int64_t integer(std::int64_t least = std::numeric_limits<std::int64_t>::min(),
                       std::int64_t most = std::numeric_limits<std::int64_t>::max()) const;
  double number() const;
  const std::string& text() const;
  // These two are empty for an absent value.
  std::size_t size() const;
  std::vector<Json> list() const;
  std::vector<std::pair<std::string, Json>> fields() const;

  bool boolean_or(bool absent) const { return *this ? boolean() : absent; }
  std::int64_t integer_or(std::int64_t absent) const { return *this ? integer() : absent; }
  double number_or(double absent) const { return *this ? number() : absent; }
  std::string text_or(const std::string& absent) const { return *this ? text() : absent; }

  // The value as indented text, after a merge patch: the fields of `patch` replace those of the
  // same name, and a null one removes its namesake.
  std::string patched(const Json& patch) const;

  // Throws "SOURCE: FIELD is VALUE, but `problem`".
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const void* nearest, std::string missing = {})
      : document_(std::move(document)), nearest_(nearest), missing_(std::move(missing)) {}

  static Json parse(std::string_view text, const std::string& source, const char* nan);
  const auto& node() const;

  std::shared_ptr<const Document> document_;
  // The value, or else the nearest object above it, and the fields that lead on from there. The
  // node's type stays out of this header, and its path is found only for an error.
  const void* nearest_;
  std::string missing_;
};

}  // namespace tenon::hub
