// Fine-tuning a speech model on a manifest.
#pragma once

#include <limits>
#include <optional>
#include <string>

#include "model.hpp"

namespace tenon::speech {

struct FinetuneSettings : ModelSettings {
  std::string data;
  std::string eval;
  std::string out;
  std::int64_t steps = 0;
  std::int64_t checkpoint_every = 100;
  std::int64_t seed = 0;
  std::optional<double> learning_rate;  // if not given, a resumed run keeps its own
  static constexpr double usual_learning_rate = 1e-5;
  double min_seconds = 0;
  double max_seconds = std::numeric_limits<double>::infinity();
  bool truncate = false;
};

// One whole step, from a collator's batch to its loss.
GraphCache make_train_step(const Stream& stream, const examples::CommonFlags& flags,
                           const Model& model, const examples::AdamW& optimizer);

// `tenon-speech finetune`
void finetune(const FinetuneSettings& settings);

}  // namespace tenon::speech
