// A list of audio files with their transcripts.
#pragma once

#include <string>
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

}  // namespace tenon::speech
