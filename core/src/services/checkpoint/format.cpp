#include "services/checkpoint/format.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "support/printable.hpp"
#include "tenon/hal/dtype.hpp"

namespace tenon::checkpoint {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view prefix;
  std::string_view what;
};

constexpr std::array foreign_files{
    Signature{"version https://git-lfs",
              "a Git LFS pointer, not the data itself; fetch that with `git lfs pull`"},
    Signature{"/annex/objects/",
              "a git-annex pointer, not the data itself; fetch that with `git annex get`"},
    Signature{"GGUF", "a GGUF file; convert it to safetensors"},
    Signature{"\x89HDF", "an HDF5 file; convert it to safetensors"},
    Signature{"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
    Signature{"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
    Signature{"<!DOCTYPE", "an HTML page, probably from a download that failed"},
    Signature{"<!doctype", "an HTML page, probably from a download that failed"},
    Signature{"<html", "an HTML page, probably from a download that failed"},
    Signature{"\xff\xfe{\0"sv, "UTF-16 text; save a shard index as UTF-8"},
    Signature{"\xfe\xff\0{"sv, "UTF-16 text; save a shard index as UTF-8"},
};

bool opens_object(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos || text[first] == '{';
}

}  // namespace

Format identify(const Input& input) {
  const std::string bytes = input.read(0, std::min<std::uint64_t>(input.size, 64));
  std::string_view start = bytes;
  if (start.starts_with(npy_magic)) return Format::npy;
  // A header's length can spell any short signature, but its upper half is zero.
  if (start.size() < 8 ||
      (little_endian(start.substr(4, 4)) == 0 && opens_object(start.substr(8)))) {
    return Format::safetensors;
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Format::npz;
  for (const Signature& signature : foreign_files) {
    if (start.starts_with(signature.prefix)) refuse("is " + std::string(signature.what));
  }
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    refuse("is a Python pickle; Tenon never runs pickles, so convert it to safetensors");
  }
  if (start.starts_with("\xef\xbb\xbf")) start.remove_prefix(3);
  if (opens_object(start) && start.find('\0') == std::string_view::npos) return Format::index;
  // JSON after eight bytes that are not text: the parser says what is wrong with that length.
  const bool text = (bytes[7] >= ' ' && bytes[7] <= '~') || (bytes[7] >= '\t' && bytes[7] <= '\r');
  if (!text && bytes.size() > 8 && bytes[8] == '{') return Format::safetensors;
  refuse("is not a safetensors file, a shard index, or an .npy or .npz file; it begins with " +
         in_quotes(start.substr(0, 16)));
}

std::uint64_t packed_bytes(const Entry& entry) {
  const auto describe = [&] {
    return entry.name.empty() ? "has an array" : "has tensor " + in_quotes(entry.name) + ",";
  };
  // Extents beside a zero count too, since the strides are made of them.
  std::int64_t bits = hal::facts_of(static_cast<tenon_dtype>(entry.dtype)).bits;
  bool empty = false;
  for (const std::int64_t extent : entry.shape) {
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bits, extent, &bits)) {
      refuse(describe() + " whose shape is too large: the limit is 2^60 bytes");
    }
  }
  if (empty) return 0;
  if (bits % 8 != 0) refuse(describe() + " whose elements do not fill whole bytes");
  return static_cast<std::uint64_t>(bits / 8);
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    value = value << 8 | static_cast<unsigned char>(bytes[i]);
  }
  return value;
}

std::string little_endian_bytes(std::uint64_t value, std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t i = 0; i < count; ++i) bytes[i] = static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string hexadecimal(std::uint64_t value) {
  std::string digits(16, '0');
  for (std::size_t i = 16; i-- > 0; value >>= 4) digits[i] = "0123456789abcdef"[value & 15];
  return digits;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 400;
  return '"' + detail::printable(text.substr(0, longest)) +
         (text.size() > longest ? "...\"" : "\"");
}

void refuse(const std::string& problem) { throw Error(ErrorCode::bad_data, problem); }

void require_size(const Input& input, std::uint64_t needed, bool exact) {
  if (input.size >= needed) return;
  refuse(std::string("is truncated: expected ") + (exact ? "" : "at least ") +
         std::to_string(needed) + " bytes, but it has " + std::to_string(input.size));
}

}  // namespace tenon::checkpoint
