// From audio files of any length to text.
#pragma once

#include <string>
#include <vector>

#include "model.hpp"

namespace tenon::speech {

struct Transcript {
  std::string text;
  std::string error;  // why the file could not be read to its end, if so
};

class Transcriber {
 public:
  // Reads the files' headers, and warms up every bucket that they can need.
  Transcriber(const Device& device, Model& model, std::int64_t most_rows,
              std::vector<std::string> paths);

  // In the order of the paths. It holds the audio of one batch at a time.
  std::vector<Transcript> run() const;

 private:
  Device device_;
  Model& model_;
  std::vector<std::string> paths_;
  std::vector<std::int64_t> lengths_;  // in samples, as the headers promise
  Collator collator_;
  Buckets row_buckets_;
};

// `tenon-speech transcribe`. Gives the exit status.
int transcribe(const ModelSettings& settings, const std::vector<std::string>& paths);

}  // namespace tenon::speech
