// Whisper's input: a log-mel spectrogram.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenon::speech {

class LogMel {
 public:
  // `fft_size` is even.
  LogMel(int sample_rate, int fft_size, int hop, int bands);

  // [frames, bands], of the samples padded with silence to `frames * hop`. Any thread may call.
  std::vector<float> operator()(std::span<const float> samples, std::int64_t frames) const;

 private:
  struct Filter {
    std::size_t first_bin = 0;
    std::vector<float> weights;
  };

  int hop_;
  std::vector<float> window_;
  std::vector<Filter> filters_;
};

}  // namespace tenon::speech
