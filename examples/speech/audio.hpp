// Audio files as windows of one channel, at a chosen sample rate.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "audio_file.hpp"

namespace tenon::speech {

// Holds little more than it is asked for. Errors name the file.
class AudioReader {
 public:
  AudioReader(const std::string& path, int sample_rate)
      : AudioReader(AudioFile(path), sample_rate) {}
  AudioReader(const AudioFile& file, int sample_rate);
  ~AudioReader();

  // The next `most` samples or fewer. If the audio goes on, the window ends at its quietest moment
  // in the last tenth. At the end it gives none, or throws if some of the file was damaged.
  std::vector<float> next_window(std::int64_t most);
  // The recording's exact length, once all of it has been read.
  double seconds() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The mean of the channels or, if they cancel, the first of the loud ones.
std::vector<float> mix(const std::vector<std::vector<float>>& channels);

// The quietest moment between two offsets, where a word is seldom cut in two.
std::int64_t quietest_moment(std::span<const float> samples, std::int64_t from, std::int64_t to,
                             int sample_rate);

// Whether they hold no more than a quiet, steady hiss or hum. Speech rises and falls at any volume.
bool is_silent(std::span<const float> samples, int sample_rate);

// To zero mean and unit variance.
void standardise(std::span<float> samples);

}  // namespace tenon::speech
