#include "audio.hpp"

#include <sndfile.h>
#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <mutex>
#include <numeric>

#include "tenon/error.hpp"

namespace tenon::speech {

struct AudioReader::State {
  [[noreturn]] void refuse(const std::string& problem) const {
    throw Error(ErrorCode::bad_data, "cannot read the audio " + path + ": " + problem);
  }

  // Mixes the next block of the file down to one channel.
  std::vector<float> read_block() {
    constexpr sf_count_t block_frames = 8192;
    std::vector<float> block(static_cast<std::size_t>(block_frames * info.channels));
    const sf_count_t frames = sf_readf_float(file.get(), block.data(), block_frames);
    if (sf_error(file.get()) != SF_ERR_NO_ERROR) refuse(sf_strerror(file.get()));
    for (sf_count_t frame = 0; frame < frames; ++frame) {
      const auto first = block.begin() + frame * info.channels;
      const float mean = std::accumulate(first, first + info.channels, 0.0F) / info.channels;
      if (!std::isfinite(mean)) refuse("it has a sample that is not a number");
      block[static_cast<std::size_t>(frame)] = mean;
    }
    block.resize(static_cast<std::size_t>(frames));
    return block;
  }

  // An empty block flushes the resampler.
  void resample(const std::vector<float>& block) {
    std::vector<float> out(16384);
    for (std::size_t done = 0, made = 1; done < block.size() || made > 0;) {
      std::size_t used = 0;
      const soxr_error_t error =
          soxr_process(resampler.get(), block.empty() ? nullptr : block.data() + done,
                       block.size() - done, &used, out.data(), out.size(), &made);
      if (error != nullptr) refuse(error);
      pending.insert(pending.end(), out.begin(), out.begin() + static_cast<std::ptrdiff_t>(made));
      done += used;
    }
  }

  std::string path;
  int sample_rate = 0;
  SF_INFO info{};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file{nullptr, sf_close};
  std::unique_ptr<soxr, decltype(&soxr_delete)> resampler{nullptr, soxr_delete};
  std::vector<float> pending;
  bool ended = false;
};

AudioReader::AudioReader(const std::string& path, int sample_rate)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.path = path;
  state.sample_rate = sample_rate;
  std::error_code error;
  if (std::filesystem::file_size(path, error) == 0) state.refuse("the file is empty");
  if (error) state.refuse(error.message());
  // libsndfile keeps the reason for a failed open in a global.
  static std::mutex opening;
  const std::scoped_lock lock(opening);
  state.file.reset(sf_open(path.c_str(), SFM_READ, &state.info));
  if (!state.file) state.refuse(sf_strerror(nullptr));
  if (state.info.samplerate == sample_rate) return;
  soxr_error_t problem = nullptr;
  state.resampler.reset(
      soxr_create(state.info.samplerate, sample_rate, 1, &problem, nullptr, nullptr, nullptr));
  if (problem != nullptr) state.refuse(problem);
}

AudioReader::~AudioReader() = default;

std::int64_t AudioReader::expected_samples() const {
  const double ratio = static_cast<double>(state_->sample_rate) / state_->info.samplerate;
  // A stream of unknown length claims the largest count.
  return std::llround(
      std::min(std::ceil(static_cast<double>(state_->info.frames) * ratio), 0x1p40));
}

std::vector<float> AudioReader::next_window(std::int64_t most) {
  State& state = *state_;
  std::vector<float>& pending = state.pending;
  while (!state.ended && std::ssize(pending) <= most) {
    const std::vector<float> block = state.read_block();
    state.ended = block.empty();
    if (state.resampler) {
      state.resample(block);
    } else {
      pending.insert(pending.end(), block.begin(), block.end());
    }
  }
  std::int64_t cut = std::ssize(pending);
  if (cut > most) {
    const std::int64_t moment = std::max(state.sample_rate / 10, 2);
    float quietest = INFINITY;
    cut = most;
    for (std::int64_t end = most; end - moment >= most - most / 10; end -= moment / 2) {
      const auto first = pending.begin() + end - moment;
      const float energy = std::inner_product(first, first + moment, first, 0.0F);
      if (energy < quietest) cut = end - moment / 2;
      quietest = std::min(quietest, energy);
    }
  }
  std::vector<float> window(pending.begin(), pending.begin() + cut);
  pending.erase(pending.begin(), pending.begin() + cut);
  return window;
}

void standardise(std::span<float> samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : samples) squares += (sample - mean) * (sample - mean);
  const double scale = 1 / std::sqrt(squares / count + 1e-7);
  for (float& sample : samples) sample = static_cast<float>((sample - mean) * scale);
}

}  // namespace tenon::speech
