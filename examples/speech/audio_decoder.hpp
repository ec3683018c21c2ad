// From a file's bytes to its samples, through FFmpeg's libraries.
#pragma once

#include <memory>
#include <vector>

#include "audio_file.hpp"

namespace tenon::speech {

class AudioDecoder {
 public:
  static constexpr int most_hours = 100;
  static constexpr int most_channels = 64;
  static constexpr int least_rate = 1000;
  static constexpr int most_rate = 768000;

  AudioDecoder(const AudioFile& file, int sample_rate);
  ~AudioDecoder();

  // Appends about a second, as one channel at the chosen rate. False once that was the last.
  bool decode(std::vector<float>& samples);
  // Of the sound decoded so far, before resampling has rounded it.
  double seconds() const;
  // Throws if the decoder had to go past damage. Call it at the end, when the rest has been used.
  void require_whole() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::speech
