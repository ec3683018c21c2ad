// A list of audio files with their transcripts.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon::speech {

struct Utterance {
  std::string audio;  // a path that works from the current folder
  std::string text;   // trimmed, with single spaces
  std::string place;  // "FILE, row N", for errors
};

// Reads JSON Lines, or a table split by commas, semicolons or tabs, with `audio` and `text` in any
// case. Throws, naming the file and row, for what is malformed, and if there is no utterance.
std::vector<Utterance> read_manifest(const std::string& path, const std::string& encoding = {});

// The same for the text of the file at `path`.
std::vector<Utterance> parse_manifest(std::string_view text, const std::string& path);

}  // namespace tenon::speech
