// Audio files as one channel at a chosen sample rate.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tenon::speech {

// Reads what libsndfile does (WAV, FLAC, Ogg and more), holding little more than it is asked for.
// Errors name the file.
class AudioReader {
 public:
  AudioReader(const std::string& path, int sample_rate);
  ~AudioReader();

  // What the header promises, at the chosen rate.
  std::int64_t expected_samples() const;

  // The next `most` samples or fewer; none at the end. If the audio goes on, the window ends at its
  // quietest moment in the last tenth, so that a word is seldom cut in two.
  std::vector<float> next_window(std::int64_t most);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// To zero mean and unit variance.
void standardise(std::span<float> samples);

}  // namespace tenon::speech
