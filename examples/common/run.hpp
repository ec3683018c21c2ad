// A training run, which one job after another takes further through its folder of checkpoints.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/optimizer.hpp"

namespace tenon::examples {

// The shortest text that reads back as the same number.
std::string exact(double value);

class Run {
 public:
  // With an empty `folder` nothing is saved. `folder_flag` names it in errors. All ranks make one.
  Run(const std::string& folder, std::string folder_flag, int keep, Communicator ranks = {});

  // What the newest checkpoint says that a flag was, if there is one and it does.
  std::optional<std::string> saved(const std::string& flag) const;

  // Stands in for what the newest checkpoint does not record.
  void imply(const std::string& flag, const std::string& value);

  // The value of a flag that may change as a run goes on: the one that is `given`, or else the one
  // that the run has had so far, or else `usual`. Checkpoints record it. If the newest does
  // not, and it is neither given nor implied, `resume` throws.
  std::string choose(const std::string& flag, const std::optional<std::string>& given,
                     const std::string& usual);
  double choose(const std::string& flag, std::optional<double> given, double usual);
  // What `choose` has given, by flag.
  const Metadata& choices() const { return choices_; }
  // Whether `choose` has given another value than the run had so far.
  bool changes(const std::string& flag) const;

  // By flag, what a run must keep from start to end, as that version of the training state has it.
  // It includes "batch" and "seed".
  using Identity = std::function<Metadata(int version)>;

  // Makes the folder, and keeps other jobs out of it from now on. Throws if one is there already.
  void claim() const;

  // Restores the optimiser and its parameters, if there is a checkpoint. Throws if that has another
  // identity.
  void resume(const Identity& identity, const AdamW& optimizer);

  // The steps that earlier jobs took.
  std::int64_t first_step() const { return first_step_; }

  // These are for after `resume`.

  const Metadata& identity() const { return identity_; }
  // Where a shuffling loader goes on, if each step takes one batch.
  std::string bookmark(std::int64_t example_count) const;

  bool saves() const { return folder_.has_value(); }
  // In the background. All ranks call it.
  void save(std::int64_t step, const AdamW& optimizer) const;
  std::string path(std::int64_t step) const { return folder_.value().path(step); }

 private:
  int saved_version() const;
  void require_same(const Metadata& identity) const;
  void require_choices() const;
  void announce() const;

  std::string folder_path_;
  std::string folder_flag_;
  Communicator ranks_;
  std::optional<CheckpointFolder> folder_;
  std::vector<std::int64_t> steps_found_;
  std::optional<Checkpoint> newest_;  // until it is restored
  Metadata saved_;
  Metadata choices_;
  std::vector<std::string> unknown_flags_;
  Metadata identity_;
  std::int64_t first_step_ = 0;
};

}  // namespace tenon::examples
