// Sequences of many lengths as batches of few shapes.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/buckets.hpp"
#include "tenon/loader.hpp"

namespace tenon::speech {

inline constexpr std::int32_t ignored_label = -100;

struct Example {
  std::vector<float> inputs;  // [length, Collator::input_width]
  // How many frames are not padding, after the model's first convolution and after its last.
  std::int32_t early_frames = 0;
  std::int32_t frames = 0;
  std::vector<std::int32_t> labels{};
};

// The tensors of a batch, in the order in which a graph takes them.
enum BatchPart : std::uint8_t {
  inputs_part,         // f32 [rows, length, input_width], padded with 0
  early_frames_part,   // i32 [rows]; like the other lengths, 0 in a padding row
  frames_part,         // i32 [rows]
  labels_part,         // i32 [rows, width], padded with `ignored_label`
  label_lengths_part,  // i32 [rows]
};

using Tensors = std::vector<Tensor>;

struct Collator {
  std::int64_t input_width = 1;
  Buckets input_buckets{};
  Buckets label_buckets{};
  // Cut from each example's labels before padding, so the width never depends on who has it.
  std::int32_t start_token = -1;

  // Pinned tensors with `rows` rows, of which the examples fill the first.
  Tensors collate(const Device& device, std::span<const Example> examples, std::int64_t rows) const;
  // The same, as a loader's batch.
  void collate(BatchBuilder& batch, std::span<const Example> examples) const;
  static Tensors parts_of(const Batch& batch);

  // A batch of padding alone, for warming up.
  Tensors blank(const Device& device, std::int64_t rows, std::int64_t length,
                std::int64_t label_width) const;

  // What stands in a batch for these labels.
  std::span<const std::int32_t> stripped(std::span<const std::int32_t> labels) const {
    return labels.subspan(!labels.empty() && labels[0] == start_token ? 1 : 0);
  }
};

}  // namespace tenon::speech
