// What the fuzzers do with each input; the tests replay the corpus through the same functions.
// A parser may refuse its input with tenon::Error. What it accepts must lie inside the file, and
// mean the same after Tenon has written it out again. Anything else throws std::logic_error.
#pragma once

#include <stdexcept>
#include <string_view>

#include "services/checkpoint/npz.hpp"

namespace tenon::checkpoint::fuzz {

inline void require(bool condition, const char* what) {
  if (!condition) throw std::logic_error(what);
}

// A file of `size` bytes, of which a parser may read only those in `bytes`.
inline Input input_of(std::string_view bytes, std::uint64_t size) {
  return {size, [bytes](std::uint64_t offset, std::uint64_t count) {
            require(offset <= bytes.size() && count <= bytes.size() - offset, "read past the end");
            return std::string(bytes.substr(offset, count));
          }};
}

template <typename Result>
bool accepts(Result (*parse)(const Input&), std::string_view bytes, Result& result) {
  try {
    result = parse(input_of(bytes, bytes.size()));
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Every file meets `identify` first.
template <typename Result>
bool identifies_and_accepts(Result (*parse)(const Input&), std::string_view bytes, Result& result) {
  Format format{};
  accepts(identify, bytes, format);
  return accepts(parse, bytes, result);
}

inline void require_inside(const Header& header, std::uint64_t size) {
  for (const Entry& entry : header.entries) {
    require(header.data_start <= size && entry.offset <= size - header.data_start &&
                entry.bytes <= size - header.data_start - entry.offset,
            "a tensor leaves the file");
    require(entry.checksums.size() == (header.has_checksums ? block_count(entry.bytes) : 0),
            "a block has no checksum");
  }
}

inline void require_same(const Header& a, const Header& b) {
  require(a.metadata == b.metadata && a.entries.size() == b.entries.size(), "the header changed");
  for (std::size_t i = 0; i < a.entries.size(); ++i) {
    const Entry& x = a.entries[i];
    const Entry& y = b.entries[i];
    require(x.name == y.name && x.dtype == y.dtype && x.shape == y.shape && x.offset == y.offset &&
                x.checksums == y.checksums,
            "an entry changed");
  }
}

// Each says whether the parser accepted the input.

inline bool safetensors(std::string_view bytes) {
  Header header;
  if (accepts(parse_edited_safetensors, bytes, header)) require_inside(header, bytes.size());
  if (!identifies_and_accepts(parse_safetensors, bytes, header)) return false;
  require_inside(header, bytes.size());
  for (Entry& entry : header.entries) entry.checksums.resize(block_count(entry.bytes));
  const std::string again = write_safetensors(header);
  require_same(header,
               parse_safetensors(input_of(again, again.size() + bytes.size() - header.data_start)));
  return true;
}

inline bool npy(std::string_view bytes) {
  Header header;
  if (!identifies_and_accepts(parse_npy, bytes, header)) return false;
  require_inside(header, bytes.size());
  const std::string again = write_npy(header.entries.at(0));
  require_same(header, parse_npy(input_of(again, again.size() + header.entries[0].bytes)));
  return true;
}

inline bool npz(std::string_view bytes) {
  try {
    const Archive archive(input_of(bytes, bytes.size()));
    Archive::Cursor cursor;
    for (const auto& [index, data_start, entry] : archive.members()) {
      require(entry.bytes / max_zip_expansion <= bytes.size(), "an array is past the limit");
      std::vector<std::byte> whole(entry.bytes), half(entry.bytes / 2);
      archive.read(index, data_start, whole, cursor);
      archive.read(index, data_start + whole.size() - half.size(), half, cursor);
      require(std::equal(half.rbegin(), half.rend(), whole.rbegin()), "two reads differ");
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

inline bool index(std::string_view bytes) {
  ShardIndex shards;
  if (!identifies_and_accepts(parse_index, bytes, shards)) return false;
  for (const auto& [name, path] : shards) {
    require(!path.starts_with('/') && !path.starts_with("../") && !path.ends_with("/..") &&
                path != ".." && path.find("/../") == std::string::npos,
            "a shard leaves the folder");
  }
  const std::string again = write_index(shards, 0);
  require(shards == parse_index(input_of(again, again.size())), "the index changed");
  return true;
}

}  // namespace tenon::checkpoint::fuzz
