// The safetensors header with Tenon's keys in its metadata.
#include <algorithm>
#include <charconv>
#include <utility>

#include "services/checkpoint/checksum.hpp"
#include "services/checkpoint/format.hpp"
#include "services/checkpoint/json.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::checkpoint {
namespace {

using Kind = JsonValue::Kind;
using Strings = std::map<std::string, std::string>;

constexpr const char* metadata_name = "__metadata__";
constexpr const char* reserved_prefix = "tenon.";
constexpr const char* data_checksums_key = "tenon.data_xxh3";
constexpr const char* header_checksum_key = "tenon.header_xxh3";
// Hugging Face's libraries refuse metadata that does not name a format, so a save adds theirs, and
// marks it as not the user's.
constexpr const char* format_key = "format";
constexpr const char* usual_format = "pt";
constexpr const char* added_key = "tenon.added";

// The format spells each dtype as Tenon does, in capitals.
std::string spelling(DType dtype) {
  std::string name(hal::facts_of(static_cast<tenon_dtype>(dtype)).name);
  for (char& c : name) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return name;
}

std::string extents_of(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) {
    text += (text.empty() ? "" : ",") + std::to_string(extent);
  }
  return text;
}

[[noreturn]] void refuse_entry(const Entry& entry, const std::string& problem) {
  refuse("has tensor " + in_quotes(entry.name) + ", " + problem);
}

// Gathers a header's entries and metadata, checking each entry by itself.
class HeaderReader {
 public:
  void visit(const JsonValue& value) {
    if (value.path.empty()) {
      if (value.kind != Kind::object) refuse("has a header that is not a JSON object");
    } else if (value.path[0] == metadata_name) {
      visit_metadata(value);
    } else if (value.path.size() == 1) {
      finish_entry();
      header_.entries.push_back({.name = value.path[0]});
      if (value.kind != Kind::object) refuse_entry(entry(), "which is not a JSON object");
    } else if (value.path[1] == "dtype") {
      expect_field(value, Kind::string, has_dtype_);
      entry().dtype = dtype_spelled(value.text);
    } else if (value.path[1] == "shape") {
      visit_list(value, has_shape_, entry().shape);
    } else if (value.path[1] == "data_offsets") {
      visit_list(value, has_offsets_, offsets_);
    }
  }

  Header finish() && {
    finish_entry();
    return std::move(header_);
  }

 private:
  Entry& entry() { return header_.entries.back(); }

  void visit_metadata(const JsonValue& value) {
    const bool top = value.path.size() == 1;
    if (top ? value.kind != Kind::object && value.kind != Kind::null : value.kind != Kind::string) {
      refuse("has metadata that is not a map from strings to strings");
    }
    const bool fresh = top ? !std::exchange(has_metadata_, true)
                           : header_.metadata.emplace(value.path[1], value.text).second;
    if (!fresh) refuse("has the metadata " + in_quotes(value.path.back()) + " twice");
  }

  void expect_field(const JsonValue& value, Kind kind, bool& seen) {
    if (value.kind != kind || std::exchange(seen, true)) {
      refuse_entry(entry(), "whose " + value.path[1] + " is malformed or given twice");
    }
  }

  void visit_list(const JsonValue& value, bool& seen, Shape& list) {
    if (value.path.size() == 2) return expect_field(value, Kind::array, seen);
    if (value.kind != Kind::count) {
      refuse_entry(entry(), "whose " + value.path[1] + " must hold integers from 0 to 2^63 - 1");
    }
    if (&list == &offsets_ && list.size() == 2) {
      refuse_entry(entry(), "whose data_offsets are not a begin and an end");
    }
    if (list.size() == Shape::max_rank) {
      refuse_entry(entry(), "whose rank is past the limit of " + std::to_string(Shape::max_rank));
    }
    list.push_back(value.count);
  }

  DType dtype_spelled(std::string_view text) {
    for (std::size_t code = 1; code < hal::dtype_facts.size(); ++code) {
      const auto dtype = static_cast<DType>(code);
      if (hal::dtype_facts[code].name.size() == text.size() && spelling(dtype) == text)
        return dtype;
    }
    throw Error(ErrorCode::unsupported, "has tensor " + in_quotes(entry().name) + " of dtype " +
                                            in_quotes(text) + ", which Tenon does not know");
  }

  void finish_entry() {
    if (header_.entries.empty()) return;
    if (!std::exchange(has_dtype_, false)) refuse_entry(entry(), "which has no dtype");
    if (!std::exchange(has_shape_, false)) refuse_entry(entry(), "which has no shape");
    if (!std::exchange(has_offsets_, false)) refuse_entry(entry(), "which has no data_offsets");
    const Shape offsets = std::exchange(offsets_, {});
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      refuse_entry(entry(), "whose data_offsets are not a begin and an end");
    }
    entry().offset = static_cast<std::uint64_t>(offsets[0]);
    entry().bytes = packed_bytes(entry());
    if (entry().bytes != static_cast<std::uint64_t>(offsets[1] - offsets[0])) {
      refuse_entry(entry(), "whose dtype and shape need " + std::to_string(entry().bytes) +
                                " bytes, but whose data_offsets span " +
                                std::to_string(offsets[1] - offsets[0]));
    }
  }

  Header header_;
  Shape offsets_;
  bool has_metadata_ = false;
  bool has_dtype_ = false;
  bool has_shape_ = false;
  bool has_offsets_ = false;
};

void sort_by_name(std::vector<Entry>& entries) {
  const auto before = [](const Entry& a, const Entry& b) { return a.name < b.name; };
  if (!std::is_sorted(entries.begin(), entries.end(), before)) {
    std::sort(entries.begin(), entries.end(), before);
  }
  for (std::size_t i = 1; i < entries.size(); ++i) {
    if (entries[i - 1].name == entries[i].name) refuse_entry(entries[i], "which is listed twice");
  }
}

// The size of the data, which the tensors must cover exactly.
std::uint64_t covered_bytes(const std::vector<Entry>& entries) {
  std::vector<const Entry*> placed;
  placed.reserve(entries.size());
  for (const Entry& entry : entries) placed.push_back(&entry);
  std::sort(placed.begin(), placed.end(), [](const Entry* a, const Entry* b) {
    return std::pair(a->offset, a->bytes) < std::pair(b->offset, b->bytes);
  });
  std::uint64_t end = 0;
  for (const Entry* entry : placed) {
    if (entry->offset < end) refuse_entry(*entry, "whose data overlaps another's");
    if (entry->offset > end) refuse_entry(*entry, "whose data follows a hole");
    end += entry->bytes;
  }
  return end;
}

// Covers what the header means, not how it is spelled, so another library may write it out anew.
std::string header_checksum(const std::vector<Entry>& entries, const Strings& metadata) {
  Checksum checksum;
  const auto add = [&](const std::string& text) {
    const std::string length = little_endian_bytes(text.size(), 8);
    checksum.add(std::as_bytes(std::span{length}));
    checksum.add(std::as_bytes(std::span{text}));
  };
  for (const Entry& entry : entries) {
    add(entry.name);
    add(spelling(entry.dtype));
    add(extents_of(entry.shape));
  }
  for (const auto& [key, value] : metadata) {
    add(key);
    add(value);
  }
  return hexadecimal(checksum.value());
}

// Checks the header, and gives each entry its checksums. `own` are Tenon's keys.
void read_checksums(Header& header, Strings& own) {
  const std::string& digits = own[data_checksums_key];
  std::uint64_t blocks = 0;
  for (const Entry& entry : header.entries) blocks += block_count(entry.bytes);
  if (!own.contains(version_key) ||
      own[header_checksum_key] != header_checksum(header.entries, header.metadata) ||
      digits.size() != 16 * blocks) {
    refuse(std::string("is damaged: its header does not match its checksum") + if_edited);
  }
  const char* next = digits.data();
  for (Entry& entry : header.entries) {
    entry.checksums.resize(block_count(entry.bytes));
    for (std::uint64_t& checksum : entry.checksums) {
      if (std::from_chars(next, next + 16, checksum, 16).ptr != next + 16) {
        refuse_entry(entry, "whose checksum is not hexadecimal");
      }
      next += 16;
    }
  }
  header.has_checksums = true;
}

// Moves Tenon's keys out of the metadata.
void read_own_keys(Header& header, bool checked) {
  Strings own;
  auto key = header.metadata.lower_bound(reserved_prefix);
  while (key != header.metadata.end() && key->first.starts_with(reserved_prefix)) {
    own.insert(header.metadata.extract(key++));
  }
  if (checked && !own.empty()) read_checksums(header, own);
  const auto format = header.metadata.find(format_key);
  if (own[added_key] == format_key && format != header.metadata.end() &&
      format->second == usual_format) {
    header.metadata.erase(format);
  }
}

Header parse_header(const Input& input, bool checked) {
  require_size(input, 8, false);
  const std::uint64_t length = little_endian(input.read(0, 8));
  if (length > max_json_bytes) {
    refuse("declares a header of " + std::to_string(length) + " bytes, past the limit of " +
           std::to_string(max_json_bytes));
  }
  require_size(input, 8 + length, false);
  HeaderReader reader;
  walk_versioned_json(input.read(8, length), metadata_name,
                      [&](const JsonValue& value) { reader.visit(value); });
  Header header = std::move(reader).finish();
  header.data_start = 8 + length;
  sort_by_name(header.entries);
  const std::uint64_t expected = header.data_start + covered_bytes(header.entries);
  require_size(input, expected, true);
  if (input.size > expected) {
    refuse("has bytes after its last tensor: expected " + std::to_string(expected) +
           " bytes, but it has " + std::to_string(input.size));
  }
  read_own_keys(header, checked);
  return header;
}

}  // namespace

Header parse_safetensors(const Input& input) { return parse_header(input, true); }
Header parse_edited_safetensors(const Input& input) { return parse_header(input, false); }

std::string write_safetensors(const Header& header) {
  Strings metadata = header.metadata;
  const bool adds_format = metadata.emplace(format_key, usual_format).second;
  metadata.emplace(header_checksum_key, header_checksum(header.entries, metadata));
  if (adds_format) metadata[added_key] = format_key;
  metadata[version_key] = format_version;
  std::string& digits = metadata[data_checksums_key];
  for (const Entry& entry : header.entries) {
    for (const std::uint64_t checksum : entry.checksums) digits += hexadecimal(checksum);
  }

  std::string json = "{" + json_of(metadata_name) + ":{";
  for (const auto& [key, value] : metadata) json += json_of(key) + ":" + json_of(value) + ",";
  json.back() = '}';
  for (const Entry& entry : header.entries) {
    json += "," + json_of(entry.name) + R"(:{"dtype":")" + spelling(entry.dtype) +
            R"(","shape":[)" + extents_of(entry.shape) + R"(],"data_offsets":[)" +
            std::to_string(entry.offset) + "," + std::to_string(entry.offset + entry.bytes) + "]}";
  }
  json += '}';
  json.append(-json.size() % 8, ' ');
  check_written_size(json.size());
  return little_endian_bytes(json.size(), 8) + json;
}

void check_name(const std::string& name) {
  if (name == metadata_name) {
    throw Error(ErrorCode::invalid_argument,
                "cannot hold a tensor named \"__metadata__\": the format reserves that name");
  }
  json_of(name);
}

void check_metadata(const std::map<std::string, std::string>& metadata) {
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(reserved_prefix)) {
      throw Error(ErrorCode::invalid_argument,
                  "cannot hold the metadata " + in_quotes(key) +
                      ": keys that begin with \"tenon.\" are reserved");
    }
    json_of(key);
    json_of(value);
  }
}

}  // namespace tenon::checkpoint
