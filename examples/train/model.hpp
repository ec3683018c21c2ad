#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/optimizer.hpp"
#include "settings.hpp"
#include "tenon/fused_head.hpp"

namespace tenon::examples {

// Predicts a byte from the ones before it: their embeddings, side by side, go through one hidden
// layer.
class ByteModel {
 public:
  // Adds its weights to `parameters`. They depend on the seed, and not on the number of ranks.
  ByteModel(Parameters& parameters, const TrainSettings& settings, const Communicator& ranks);

  // The mean loss of all ranks, for i32 `contexts` [B, context] and the `next` bytes [B].
  Tensor loss(Tape& tape, const Tensor& contexts, const Tensor& next,
              const Tensor& loss_scale) const;

  // Draws `length` bytes that follow `prompt`, which is one context long. All ranks call it.
  std::string generate(std::string_view prompt, std::int64_t length, std::int64_t seed) const;

 private:
  Variable features(Tape& tape, const Tensor& contexts) const;
  Tensor whole(const Variable& part) const;

  Stream stream_;
  Communicator ranks_;
  std::optional<RowRange> head_rows_;  // this rank's classes, if the head is split
  HeadOptions head_options_;
  Variable embedding_;
  Variable hidden_weight_;
  Variable norm_weight_;
  Variable norm_bias_;
  Variable head_weight_;
  Variable head_bias_;
};

}  // namespace tenon::examples
