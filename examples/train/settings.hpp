#pragma once

#include <cstdint>
#include <string>

#include "common/flags.hpp"

namespace tenon::examples {

// The flags of tenon-train, which main.cpp describes.
struct TrainSettings : CommonFlags {
  std::string text;
  std::string checkpoint;
  std::string dtype = "f32";
  std::string parallel = "data";
  std::int64_t steps = 300;
  std::int64_t seed = 0;
  std::int64_t batch = 512;
  std::int64_t context = 8;
  std::int64_t hidden = 512;
  std::int64_t checkpoint_every = 100;
  std::int64_t sample = 200;
  double learning_rate = 0.003;
  double loss_scale = 32768;
};

}  // namespace tenon::examples
