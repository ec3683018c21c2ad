#include "training_set.hpp"

#include <algorithm>
#include <cstdio>
#include <map>

#include "audio.hpp"
#include "common/digest.hpp"
#include "common/run.hpp"
#include "common/text.hpp"
#include "tenon/progress_line.hpp"

namespace tenon::speech {
namespace {

constexpr std::size_t most_clips_to_detect = 100;
// A model mistakes the language of a short clip now and then.
constexpr std::size_t least_percent_alike = 90;

[[noreturn]] void refuse(const Utterance& row, const std::string& problem) {
  throw Error(ErrorCode::bad_data, row.place + ": " + problem);
}

Clip measure(const Model& model, const Utterance& row) {
  Clip clip{row, examples::digest_of_file(row.audio)};
  AudioReader reader(row.audio, model.sample_rate());
  while (const std::int64_t more = std::ssize(reader.next_window(model.window()))) {
    clip.samples += more;
  }
  clip.seconds = reader.seconds();
  return clip;
}

double seconds_of(const Model& model, std::int64_t samples) {
  return static_cast<double>(samples) / model.sample_rate();
}

// By language, how many of `count` clips from all over the list sound like it.
std::map<std::string, std::size_t> count_languages(const Device& device, Model& model,
                                                   const std::vector<Clip>& clips,
                                                   std::size_t count, std::size_t rows) {
  const Collator collator = model.collator({1});
  std::map<std::string, std::size_t> counts;
  ProgressLine progress("detecting the language");
  for (std::size_t done = 0; done < count;) {
    progress.update(done, count);
    std::vector<Example> examples;
    while (examples.size() < rows && done < count) {
      examples.push_back(example_of(model, clips[done++ * clips.size() / count]));
    }
    const Tensors batch = collator.collate(device, examples, static_cast<std::int64_t>(rows));
    for (const std::string& code : model.detect_languages(batch, examples.size())) ++counts[code];
  }
  return counts;
}

}  // namespace

std::vector<Clip> measure_clips(const Model& model, const std::vector<Utterance>& rows) {
  ProgressLine progress("checking the audio");
  std::vector<Clip> clips;
  for (const Utterance& row : rows) {
    progress.update(clips.size(), rows.size());
    try {
      clips.push_back(measure(model, row));
    } catch (const std::exception& error) {
      refuse(row, error.what());
    }
  }
  return clips;
}

std::vector<Clip> select_clips(const Model& model, const FinetuneSettings& settings,
                               std::vector<Clip> clips) {
  const std::size_t listed = clips.size();
  const std::size_t left_out = std::erase_if(clips, [&](const Clip& clip) {
    const double seconds = seconds_of(model, clip.samples);
    return seconds < settings.min_seconds || seconds > settings.max_seconds;
  });
  const std::string window = examples::exact(seconds_of(model, model.window()));
  for (const Clip& clip : clips) {
    if (clip.samples == 0) refuse(clip.row, clip.row.audio + " has no samples");
    if (clip.samples <= model.window()) continue;
    refuse(clip.row, clip.row.audio + " is " + examples::exact(seconds_of(model, clip.samples)) +
                         " s long, and the model learns from at most " + window +
                         " s. Split it, or pass --max-seconds " + window +
                         " to leave out such clips");
  }
  if (left_out > 0) {
    std::fprintf(stderr, "Leaving out %zu of %zu clips, which are not %g to %g s long\n", left_out,
                 listed, settings.min_seconds,
                 std::min(settings.max_seconds, seconds_of(model, model.window())));
  }
  if (clips.empty()) throw Error(ErrorCode::bad_data, settings.data + " has no clip to train on");
  return clips;
}

bool is_multilingual(const Model& model) {
  return model.detects_language() || model.prompt_settings().contains("language");
}

bool all_have_prompts(const std::vector<Clip>& clips) {
  return std::ranges::all_of(clips,
                             [](const Clip& clip) { return clip.row.text.starts_with("<|"); });
}

void detect_language(const Device& device, Model& model, const FinetuneSettings& settings,
                     const std::vector<Clip>& clips) {
  if (!model.detects_language() || all_have_prompts(clips)) return;
  const std::size_t count = std::min(clips.size(), most_clips_to_detect);
  const std::size_t rows = std::min(count, static_cast<std::size_t>(settings.batch));
  std::string heard, language;
  for (const auto& [code, alike] : count_languages(device, model, clips, count, rows)) {
    heard += (heard.empty() ? "" : ", ") + code + " in " + std::to_string(alike);
    if (alike * 100 >= count * least_percent_alike) language = code;
  }
  heard = "the model hears " + heard + " of " + std::to_string(count) + " clips";
  if (language.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "the language of " + settings.data + " is unclear: " + heard +
                    ". Give --language or, to mix languages, begin every transcript with its own "
                    "prompt, such as <|de|><|transcribe|><|notimestamps|>");
  }
  const std::string line = "Training with --language " + language + ", since " + heard;
  std::fprintf(stderr, "%s\n", examples::printable(line).c_str());
  model.set_language(language);
}

void label_clips(const Model& model, const FinetuneSettings& settings, std::vector<Clip>& clips) {
  const Collator collator = model.collator({1});
  for (Clip& clip : clips) {
    try {
      clip.labels = model.spell(clip.row.text);
    } catch (const std::exception& error) {
      refuse(clip.row, error.what());
    }
    const std::size_t count = collator.stripped(clip.labels).size();
    const std::size_t fitting = model.fitting_labels(collator.stripped(clip.labels), clip.samples);
    if (fitting < count && !settings.truncate) {
      refuse(clip.row, "the transcript of " + clip.row.audio +
                           " is too long: " + std::to_string(fitting) + " of its " +
                           std::to_string(count) + " labels fit. --truncate cuts it there");
    }
    clip.labels.resize(clip.labels.size() - (count - fitting));
  }
}

Example example_of(const Model& model, const Clip& clip) {
  AudioReader reader(clip.row.audio, model.sample_rate());
  Example example = model.listen(reader.next_window(model.window()));
  if (examples::digest_of_file(clip.row.audio) != clip.digest) {
    refuse(clip.row, clip.row.audio + " has changed since training began");
  }
  example.labels = clip.labels;
  return example;
}

}  // namespace tenon::speech
