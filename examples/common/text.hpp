// Text from files, and text for the terminal.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::examples {

// The file as UTF-8, with "\n" line ends and no byte-order mark. A mark decides the encoding, or
// else `encoding` does, which is the value of --encoding: if that is empty, it is UTF-8. Throws,
// naming the file, if it cannot be read, is not text in that encoding, or has over `most_mib` MiB.
std::string read_text_file(const std::string& path, const std::string& encoding,
                           std::size_t most_mib = 256);

bool is_encoding(const std::string& name);

struct Line {
  std::size_t number;  // from 1, as an editor shows it
  std::string text;
};

// The lines of `text` that hold more than white space. Throws, naming `path`, past `most_lines`.
std::vector<Line> split_lines(std::string_view text, const std::string& path,
                              std::size_t most_lines = 1 << 22);

// Valid UTF-8: what is malformed becomes U+FFFD, once for each longest prefix of a valid sequence.
std::string repair_utf8(std::string_view bytes);

// Removes from `bytes` and repairs all but a last character that more bytes could still complete.
std::string take_whole_characters(std::string& bytes);

// Safe for a terminal: repaired, and with U+FFFD for each control character but newline and tab.
std::string printable(std::string_view bytes);

}  // namespace tenon::examples
