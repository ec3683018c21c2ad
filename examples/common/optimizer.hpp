// A model's named parameters, and AdamW over them, in mixed precision and over many ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/tape.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/communicator.hpp"

namespace tenon::examples {

// A rank's part of a tensor that is split along its first axis.
struct RowRange {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t total;
};

struct Parameter {
  Tensor master;      // f32: what the optimiser changes and checkpoints hold
  Variable variable;  // what layers use: the master itself, or its 16-bit copy
  std::optional<RowRange> rows;
};

class Parameters {
 public:
  // `dtype` is what the model computes in.
  Parameters(Stream stream, DType dtype) : stream_(std::move(stream)), dtype_(dtype) {}

  // Takes `initial` over. With `rows`, this rank keeps only those.
  Variable add(const std::string& name, const Tensor& initial,
               std::optional<RowRange> rows = std::nullopt);

  const Stream& stream() const { return stream_; }
  DType dtype() const { return dtype_; }
  const std::map<std::string, Parameter>& all() const { return all_; }

 private:
  Stream stream_;
  DType dtype_;
  std::map<std::string, Parameter> all_;
};

struct AdamWSettings {
  double weight_decay = 0.01;  // of matrices; biases and norms have none
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double max_norm = 1;        // of all gradients together; 0 turns clipping off
  double loss_scale = 32768;  // at the start, for a 16-bit model
  Communicator ranks{};
  bool sum_over_ranks = false;  // each rank has its own part of the batch
};

class AdamW {
 public:
  // Add all parameters first.
  AdamW(Parameters parameters, AdamWSettings settings);

  const Stream& stream() const { return stream_; }

  // Call these outside a capture, where the value would be frozen.
  void set_learning_rate(double rate) const;
  // The scale adapts from there as if the run were new.
  void set_loss_scale(double scale) const;

  // What to multiply the loss's gradient by: an f32 scalar, or empty for an f32 model.
  Tensor loss_scale() const { return scales_loss_ ? loss_scale_ : Tensor{}; }
  // An i32 scalar: the steps that were not skipped.
  const Tensor& updates() const { return updates_; }

  // Uses up the parameters' gradients. If they overflowed on any rank, all ranks skip the update,
  // and the loss scale adapts. The device decides all this, so a graph can capture it.
  void step() const;
  // The forward pass that gives `loss`, the backward pass, and `step`. Even if it throws, it leaves
  // nothing behind on the host, so a GraphCache may call it at any time.
  Tensor minimise(const std::function<Tensor(Tape&)>& loss) const;

  // Gives every rank the bits that rank 0 has of all `state` that is not split. Devices round
  // differently, so their copies would part otherwise.
  void align_replicas() const;

  // The master weights under their names, and the optimiser's tensors under "optimizer.".
  NamedTensors state() const;
  // `options` with what a save of `state` across the ranks needs.
  SaveOptions save_options(SaveOptions options = {}) const;
  // Continues from a saved `state`, which any number of ranks may have written.
  void restore(const Checkpoint& checkpoint) const;

 private:
  struct Moments {
    Tensor mean;
    Tensor variance;
  };

  NamedTensors take_gradients() const;
  Tensor unscale(const NamedTensors& gradients) const;
  Tensor clipping_factor(const NamedTensors& gradients) const;
  void refresh_copy(const Parameter& parameter) const;
  std::map<std::string, RowRange> split_tensors() const;

  Parameters parameters_;
  AdamWSettings settings_;
  Stream stream_;
  bool scales_loss_;
  Tensor learning_rate_;
  Tensor updates_;
  Tensor loss_scale_;
  Tensor streaks_;
  std::map<std::string, Moments> moments_;
};

}  // namespace tenon::examples
