#include "training_set.hpp"

#include <algorithm>
#include <cstdio>

#include "audio.hpp"
#include "tenon/progress_line.hpp"

namespace tenon::speech {
namespace {

// Reads all of the audio, so that nothing can go wrong with it once training has begun.
std::int64_t count_samples(const Model& model, const std::string& audio) {
  AudioReader reader(audio, model.sample_rate());
  std::int64_t samples = 0;
  while (const std::int64_t more = std::ssize(reader.next_window(model.window()))) samples += more;
  return samples;
}

}  // namespace

void for_each_row(const Model& model, const std::vector<Utterance>& rows,
                  const std::function<void(const Utterance&, std::int64_t)>& use) {
  ProgressLine progress("checking the audio");
  for (std::size_t done = 0; const Utterance& row : rows) {
    progress.update(done++, rows.size());
    try {
      use(row, count_samples(model, row.audio));
    } catch (const std::exception& error) {
      throw Error(ErrorCode::bad_data, row.place + ": " + error.what());
    }
  }
}

std::vector<Clip> read_clips(const Model& model, const FinetuneSettings& settings,
                             const std::vector<Utterance>& rows) {
  const double window = static_cast<double>(model.window()) / model.sample_rate();
  const double longest = settings.max_seconds > 0 ? std::min(settings.max_seconds, window) : window;
  const Collator collator = model.collator({1});
  std::vector<Clip> clips;
  for_each_row(model, rows, [&](const Utterance& row, std::int64_t samples) {
    const double seconds = static_cast<double>(samples) / model.sample_rate();
    if (seconds < settings.min_seconds || seconds > longest) return;
    if (samples == 0) throw Error(ErrorCode::bad_data, row.audio + " has no samples");
    std::vector<std::int32_t> labels = model.spell(row.text);
    const std::size_t count = collator.stripped(labels).size();
    const std::size_t fitting = model.fitting_labels(collator.stripped(labels), samples);
    if (fitting < count && !settings.truncate) {
      throw Error(ErrorCode::bad_data,
                  "the transcript of " + row.audio + " is too long: " + std::to_string(fitting) +
                      " of its " + std::to_string(count) + " labels fit. --truncate cuts it there");
    }
    labels.resize(labels.size() - (count - fitting));
    clips.push_back({row.audio, samples, std::move(labels)});
  });
  if (clips.size() < rows.size()) {
    std::fprintf(stderr, "Leaving out %zu of %zu clips, which are not %g to %g s long\n",
                 rows.size() - clips.size(), rows.size(), settings.min_seconds, longest);
  }
  if (clips.empty()) throw Error(ErrorCode::bad_data, settings.data + " has no clip to train on");
  return clips;
}

}  // namespace tenon::speech
