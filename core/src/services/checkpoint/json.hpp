// JSON as a stream of events, so that a header of many megabytes never becomes a tree.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace tenon::checkpoint {

struct JsonValue {
  // An object or an array comes before its members. A count is an integer from 0 to 2^63 - 1.
  enum class Kind { object, array, string, count, null, other };

  // The keys that lead to it from the top; an array's elements have an empty one.
  std::span<const std::string> path;
  Kind kind;
  std::string_view text;
  std::int64_t count;
};

// Shows `visit` every value, in order. Refuses text that is not JSON or nests too deeply.
void walk_json(std::string_view text, const std::function<void(const JsonValue&)>& visit);

// The same, but throws ErrorCode::unsupported if the object under the key `metadata` names another
// version of Tenon's format. That comes before any Error of `visit`, which knows only this version.
void walk_versioned_json(std::string_view text, std::string_view metadata,
                         const std::function<void(const JsonValue&)>& visit);

// With its quotes. Throws if `text` is not UTF-8.
std::string json_of(const std::string& text);

// Throws if JSON of this size could not be read back.
void check_written_size(std::size_t bytes);

}  // namespace tenon::checkpoint
