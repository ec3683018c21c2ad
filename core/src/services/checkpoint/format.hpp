// The headers of checkpoint files, to and from bytes. Nothing here touches a file or a device, so
// the fuzzers build it alone. An error's message is written to follow the name of the file.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "support/fail.hpp"
#include "tenon/dtype.hpp"
#include "tenon/error.hpp"
#include "tenon/shape.hpp"

namespace tenon::checkpoint {

inline constexpr const char* version_key = "tenon.version";
inline constexpr const char* format_version = "1";
inline constexpr std::uint64_t max_json_bytes = 100'000'000;
inline constexpr std::size_t max_shards = 99'999;
inline constexpr std::uint64_t max_shard_header_bytes = 10 * max_json_bytes;  // of all together
inline constexpr std::size_t max_shard_path_bytes = 1'024;
inline constexpr std::size_t max_json_depth = 32;
inline constexpr std::uint64_t max_npy_header_bytes = 65'535;
// A tensor has a checksum for each block of this size, and moves a block at a time.
inline constexpr std::uint64_t block_bytes = 4 << 20;
inline constexpr std::string_view npy_magic = "\x93NUMPY";

// Ends the message about a checksum that does not match.
inline constexpr const char* if_edited =
    ". If another program changed it on purpose, `tenon ckpt convert --ignore-checksums` gives it "
    "new checksums";

constexpr std::uint64_t block_count(std::uint64_t bytes) {
  return (bytes + block_bytes - 1) / block_bytes;
}

// One tensor in a file.
struct Entry {
  std::string name;
  DType dtype{};
  Shape shape;
  std::uint64_t offset = 0;  // from the start of the data
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> checksums;  // one for each block, or none
  bool big_endian = false;
  bool column_major = false;
};

struct Header {
  std::vector<Entry> entries;                   // sorted by name
  std::map<std::string, std::string> metadata;  // without Tenon's own keys
  std::uint64_t data_start = 0;
  bool has_checksums = false;
};

// Each tensor's name, with its shard's path from the index's folder.
using ShardIndex = std::map<std::string, std::string>;

// A file as the parsers see it. They ask for no byte past `size`.
struct Input {
  std::uint64_t size;
  std::function<std::string(std::uint64_t offset, std::uint64_t bytes)> read;
};

enum class Format { safetensors, npy, npz, index };

// Goes by the contents. Throws for any other kind of file, and says which it is.
Format identify(const Input& input);

Header parse_safetensors(const Input& input);
Header parse_edited_safetensors(const Input& input);  // drops its checksums, unchecked
Header parse_npy(const Input& input);                 // its one entry has no name
ShardIndex parse_index(const Input& input);

// What goes before the data. Every entry has its checksums, whose values do not affect the length.
std::string write_safetensors(const Header& header);
std::string write_npy(const Entry& entry);
std::string write_index(const ShardIndex& index, std::uint64_t total_bytes);

// Throws for what a safetensors header cannot hold.
void check_name(const std::string& name);
void check_metadata(const std::map<std::string, std::string>& metadata);

// The size of the entry's elements, packed. Throws if it overflows or is not whole bytes.
std::uint64_t packed_bytes(const Entry& entry);

std::uint64_t little_endian(std::string_view bytes);
std::string little_endian_bytes(std::uint64_t value, std::size_t count);
// Sixteen digits.
std::string hexadecimal(std::uint64_t value);

// Untrusted text for a message: in quotes, of bounded length, with control characters escaped.
std::string in_quotes(std::string_view text);

[[noreturn]] void refuse(const std::string& problem);
// Refuses a file that ends before `needed`, which is its whole size if `exact`.
void require_size(const Input& input, std::uint64_t needed, bool exact);

// Runs `body`, and puts `prefix` before the message of an Error that it throws.
template <typename Body>
auto with_context(const std::string& prefix, Body&& body) {
  try {
    return body();
  } catch (const detail::HostMemoryError&) {
    throw;  // for `needing_memory`, since the file is not at fault
  } catch (const Error& error) {
    throw Error(error.code(), prefix + error.what());
  }
}

// Runs `body`, and says what it was doing if the host runs out of memory.
template <typename Body>
auto needing_memory(const char* doing, std::string_view path, Body&& body) {
  const auto shortage = [&] {
    return Error(ErrorCode::out_of_memory, std::string("the host ran out of memory in ") + doing +
                                               (path.empty() ? "" : " " + in_quotes(path)));
  };
  try {
    return body();
  } catch (const detail::HostMemoryError&) {
    throw shortage();
  } catch (const std::bad_alloc&) {
    throw shortage();
  }
}

}  // namespace tenon::checkpoint
