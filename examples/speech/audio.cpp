#include "audio.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::speech {
namespace {

std::int64_t moment_size(int sample_rate) { return std::max(sample_rate / 10, 2); }

double mean_of(std::span<const float> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / std::ssize(samples);
}

double variance_of(std::span<const float> samples) {
  const double mean = mean_of(samples);
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  return squares / std::ssize(samples);
}

// Whether no moment has twice the power of the median one, or reaches -40 dB of full scale.
bool is_quiet_and_steady(std::span<const float> samples, std::int64_t moment) {
  std::vector<double> powers;
  for (std::int64_t at = 0; at < std::ssize(samples); at += moment) {
    powers.push_back(
        variance_of(samples.first(std::min(at + moment, std::ssize(samples))).last(moment)));
  }
  std::ranges::sort(powers);
  return powers.back() <= std::min(2 * powers[powers.size() / 2], 1e-4);
}

}  // namespace

std::vector<float> mix(std::span<const float> samples, std::size_t count) {
  if (count == 1) return {samples.begin(), samples.end()};
  std::vector<float> sum(samples.size() / count);
  std::vector channels(count, sum);
  std::vector<double> powers;
  for (std::vector<float>& channel : channels) {
    for (std::size_t i = 0; i < sum.size(); ++i)
      sum[i] += channel[i] = samples[i * count + powers.size()];
    powers.push_back(variance_of(channel));
  }
  // The sum of unrelated channels has the sum of their powers.
  if (4 * variance_of(sum) < std::reduce(powers.begin(), powers.end())) {
    const auto is_loud = [&](double power) { return 2 * power >= std::ranges::max(powers); };
    return channels[std::ranges::find_if(powers, is_loud) - powers.begin()];
  }
  for (float& sample : sum) sample /= count;
  return sum;
}

std::int64_t quietest_moment(std::span<const float> samples, std::int64_t from, std::int64_t to,
                             int sample_rate) {
  const std::int64_t moment = moment_size(sample_rate);
  double quietest = INFINITY;
  std::int64_t cut = to;
  for (std::int64_t end = to; end - moment >= from; end -= moment / 2) {
    const double power = variance_of(samples.subspan(end - moment, moment));
    if (power < quietest) cut = end - moment / 2;
    quietest = std::min(quietest, power);
  }
  return cut;
}

bool is_silent(std::span<const float> samples, int sample_rate) {
  const auto [least, most] = std::ranges::minmax(samples);
  if (most - least <= 4.0F / 32768) return true;  // the dither of 16-bit silence
  const std::int64_t moment = moment_size(sample_rate);
  // The differences between samples show speech that a hum covers.
  std::vector<float> steps(samples.size());
  std::adjacent_difference(samples.begin(), samples.end(), steps.begin());
  return std::ssize(samples) > 10 * moment && is_quiet_and_steady(samples, moment) &&
         is_quiet_and_steady(std::span(steps).subspan(1), moment);
}

void standardise(std::span<float> samples) {
  const double mean = mean_of(samples);
  const double scale = 1 / std::sqrt(variance_of(samples) + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

}  // namespace tenon::speech
