// The clips that a model is fine-tuned on, checked before training begins.
#pragma once

#include <string>
#include <vector>

#include "finetune.hpp"
#include "manifest.hpp"

namespace tenon::speech {

struct Clip {
  Utterance row;
  std::string digest;  // of the audio file
  std::int64_t samples = 0;
  double seconds = 0;  // in the file; resampling rounds it
  std::vector<std::int32_t> labels{};
};

// Reads all of the rows' audio, so that nothing can go wrong with it once training has begun.
// Errors name the row.
std::vector<Clip> measure_clips(const Model& model, const std::vector<Utterance>& rows);

// Leaves out the clips whose length the settings exclude. Throws if none is left, or one is longer
// than the model can hear.
std::vector<Clip> select_clips(const Model& model, const FinetuneSettings& settings,
                               std::vector<Clip> clips);

// Whether the model's prompt has a place for a language.
bool is_multilingual(const Model& model);

// Whether every transcript brings its own prompt, so that the model's is not learned.
bool all_have_prompts(const std::vector<Clip>& clips);

// Gives a model that has no language yet the one that it hears in the clips, unless every
// transcript brings its own prompt. Throws if they do not agree.
void detect_language(const Device& device, Model& model, const FinetuneSettings& settings,
                     const std::vector<Clip>& clips);

// Throws for a transcript that cannot be learned.
void label_clips(const Model& model, const FinetuneSettings& settings, std::vector<Clip>& clips);

// Reads the clip again, and throws if its file has changed.
Example example_of(const Model& model, const Clip& clip);

}  // namespace tenon::speech
