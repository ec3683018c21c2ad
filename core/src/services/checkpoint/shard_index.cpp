// The JSON file that says which shard holds each tensor.
#include <utility>

#include "services/checkpoint/format.hpp"
#include "services/checkpoint/json.hpp"

namespace tenon::checkpoint {
namespace {

using Kind = JsonValue::Kind;

void check_shard_path(std::string_view path) {
  if (path.size() > max_shard_path_bytes) {
    refuse("names a shard whose path is past the limit of " + std::to_string(max_shard_path_bytes) +
           " bytes");
  }
  const std::string framed = "/" + std::string(path) + "/";
  if (path.empty() || path.front() == '/' || framed.find("/../") != std::string::npos ||
      path.find('\0') != std::string_view::npos) {
    refuse("names the shard " + in_quotes(path) + ", which is not a path inside its folder");
  }
}

}  // namespace

ShardIndex parse_index(const Input& input) {
  if (input.size > max_json_bytes) {
    refuse("has " + std::to_string(input.size) + " bytes, past a shard index's limit of " +
           std::to_string(max_json_bytes));
  }
  ShardIndex index;
  bool has_map = false;
  walk_versioned_json(input.read(0, input.size), "metadata", [&](const JsonValue& value) {
    if (value.path.empty() || value.path[0] != "weight_map") return;
    const bool top = value.path.size() == 1;
    if (value.kind != (top ? Kind::object : Kind::string) || (top && has_map)) {
      refuse("must have one weight_map, from names of tensors to names of files");
    }
    has_map = true;
    if (top) return;
    check_shard_path(value.text);
    if (!index.emplace(value.path[1], value.text).second) {
      refuse("lists tensor " + in_quotes(value.path[1]) + " twice");
    }
  });
  if (!has_map) refuse("is JSON, but not a shard index: it has no weight_map");
  return index;
}

std::string write_index(const ShardIndex& index, std::uint64_t total_bytes) {
  std::string json = "{\n  \"metadata\": {\"total_size\": " + std::to_string(total_bytes) +
                     "},\n  \"weight_map\": {";
  const char* separator = "\n    ";
  for (const auto& [name, shard] : index) {
    json += std::exchange(separator, ",\n    ") + json_of(name) + ": " + json_of(shard);
  }
  json += "\n  }\n}\n";
  check_written_size(json.size());
  return json;
}

}  // namespace tenon::checkpoint
