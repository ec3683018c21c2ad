#include "log_mel.hpp"

#include <kiss_fftr.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <numbers>
#include <numeric>

namespace tenon::speech {
namespace {

constexpr double highest_hertz = 8000;  // whatever the sample rate

// Slaney's scale: linear up to 1 kHz, which is 15 mel, and logarithmic above.
const double log_step = std::log(6.4) / 27;

double to_mel(double hertz) {
  return hertz < 1000 ? hertz * 0.015 : 15 + std::log(hertz / 1000) / log_step;
}

double to_hertz(double mel) {
  return mel < 15 ? mel / 0.015 : 1000 * std::exp((mel - 15) * log_step);
}

}  // namespace

LogMel::LogMel(int sample_rate, int fft_size, int hop, int bands) : hop_(hop) {
  for (int i = 0; i < fft_size; ++i) {
    window_.push_back(
        static_cast<float>(0.5 - 0.5 * std::cos(2 * std::numbers::pi * i / fft_size)));
  }
  const auto edge = [&](int i) { return to_hertz(to_mel(highest_hertz) * i / (bands + 1)); };
  // Triangles of equal area.
  for (int band = 0; band < bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    Filter& filter = filters_.emplace_back();
    for (int bin = 0; bin <= fft_size / 2; ++bin) {
      const double hertz = static_cast<double>(bin) * sample_rate / fft_size;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      if (height <= 0) continue;
      if (filter.weights.empty()) filter.first_bin = static_cast<std::size_t>(bin);
      filter.weights.push_back(static_cast<float>(height * 2 / (high - low)));
    }
  }
}

std::vector<float> LogMel::operator()(std::span<const float> samples, std::int64_t frames) const {
  const std::int64_t size = std::ssize(window_);
  const std::int64_t last = frames * hop_ - 1;
  const std::unique_ptr<kiss_fftr_state, decltype(&std::free)> plan(
      kiss_fftr_alloc(static_cast<int>(size), 0, nullptr, nullptr), std::free);
  std::vector<float> frame(window_.size());
  std::vector<kiss_fft_cpx> spectrum(window_.size() / 2 + 1);
  std::vector<float> power(spectrum.size());
  std::vector<float> values;
  for (std::int64_t t = 0; t < frames; ++t) {
    // Frames are centred, and the signal is mirrored at both ends.
    for (std::int64_t i = 0; i < size; ++i) {
      const std::int64_t at = last - std::abs(last - std::abs(t * hop_ + i - size / 2));
      frame[i] = at >= 0 && at < std::ssize(samples) ? samples[at] * window_[i] : 0;
    }
    kiss_fftr(plan.get(), frame.data(), spectrum.data());
    std::ranges::transform(spectrum, power.begin(),
                           [](kiss_fft_cpx z) { return z.r * z.r + z.i * z.i; });
    for (const Filter& filter : filters_) {
      const float energy = std::inner_product(filter.weights.begin(), filter.weights.end(),
                                              &power[filter.first_bin], 0.0F);
      values.push_back(std::log10(std::max(energy, 1e-10F)));
    }
  }
  const float floor = std::ranges::max(values) - 8;
  for (float& value : values) value = (std::max(value, floor) + 4) / 4;
  return values;
}

}  // namespace tenon::speech
