// From audio files of any length to text.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "audio.hpp"
#include "model.hpp"

namespace tenon::speech {

struct Transcript {
  std::string text;
  std::string error;  // why the file could not be read to its end, if so
  std::string cut;    // where the model ran out of tokens and left words out, if it did
};

class Transcriber {
 public:
  // Reads the files to learn their lengths, since headers can be wrong, and warms up every bucket
  // that they can need.
  Transcriber(const Device& device, Model& model, std::int64_t most_rows,
              const std::vector<std::string>& paths);

  // In the order of the paths. It holds the audio of one batch at a time.
  std::vector<Transcript> run() const;

 private:
  struct Recording {
    std::optional<AudioFile> file;
    std::int64_t samples = 0;
    std::string error;  // what stopped the reading after those
  };
  // A window of a recording, or part of one.
  struct Piece {
    std::size_t recording;
    std::int64_t start;
    std::vector<float> samples;
  };
  // By their recording and start.
  using Texts = std::map<std::pair<std::size_t, std::int64_t>, Heard>;

  void add_piece(std::vector<Piece>& pieces, Piece piece) const;
  // Takes one batch of `pieces`. Those whose text did not fit come back to it, in halves.
  void run_batch(std::vector<Piece>& pieces, Texts& texts) const;

  Device device_;
  Model& model_;
  std::vector<Recording> recordings_;
  Collator collator_;
  Buckets row_buckets_;
};

// `tenon-speech transcribe`. Gives the exit status.
int transcribe(const ModelSettings& settings, const std::vector<std::string>& paths);

}  // namespace tenon::speech
