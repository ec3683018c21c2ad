#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/flags.hpp"

namespace tenon::examples {

// The flags of tenon-train, which main.cpp describes.
struct TrainSettings : CommonFlags {
  std::string text;
  std::string checkpoint;
  std::string parallel = "data";
  std::int64_t steps = 300;
  std::int64_t seed = 0;
  std::int64_t batch = 512;
  std::int64_t context = 8;
  std::int64_t hidden = 512;
  std::int64_t checkpoint_every = 100;
  std::int64_t sample = 200;
  // Where one of these is not given, a resumed run keeps its own, and a new run takes the usual.
  std::optional<std::string> dtype;
  std::optional<double> learning_rate;
  std::optional<double> loss_scale;

  static constexpr const char* usual_dtype = "f32";
  static constexpr double usual_learning_rate = 0.003;
  static constexpr double usual_loss_scale = 32768;
};

}  // namespace tenon::examples
