#include "common/run.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <utility>

#include "common/text.hpp"

namespace tenon::examples {
namespace {

// Version 1 has no such key. It records no choices, and has weaker digests.
const std::string version_key = "training-state";
constexpr int newest_version = 2;

}  // namespace

std::string exact(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

Run::Run(const std::string& folder, std::string folder_flag, int keep, Communicator ranks)
    : folder_path_(folder), folder_flag_(std::move(folder_flag)), ranks_(std::move(ranks)) {
  if (folder.empty()) return;
  steps_found_ = folder_.emplace(folder, keep).steps();
  if (const std::optional<std::int64_t> step = folder_->newest()) {
    first_step_ = *step;
    saved_ = newest_.emplace(path(*step)).metadata();
  }
}

// The first save would find all this out too, but only after the steps that it was to keep.
void Run::claim() const try {
  if (!folder_ || ranks_.rank() != 0) return;
  folder_->claim();
  if (access(folder_path_.c_str(), W_OK) != 0) throw Error(ErrorCode::io, std::strerror(errno));
  if (folder_->steps() != steps_found_) {
    throw Error(ErrorCode::busy, "another job has saved there since this one began");
  }
} catch (const Error& error) {
  throw Error(error.code(), "cannot save in " + folder_path_ + ": " + error.what());
}

std::optional<std::string> Run::saved(const std::string& flag) const {
  const auto found = saved_.find(flag);
  return found == saved_.end() ? std::nullopt : std::optional(found->second);
}

void Run::imply(const std::string& flag, const std::string& value) {
  if (newest_) saved_.emplace(flag, value);
}

std::string Run::choose(const std::string& flag, const std::optional<std::string>& given,
                        const std::string& usual) {
  if (newest_ && !given && !saved(flag)) unknown_flags_.push_back(flag);
  return choices_[flag] = given.value_or(saved(flag).value_or(usual));
}

double Run::choose(const std::string& flag, std::optional<double> given, double usual) {
  const std::string text =
      choose(flag, given ? std::optional(exact(*given)) : std::nullopt, exact(usual));
  double value = NAN;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || !std::isfinite(value) || value < 0) {
    throw Error(ErrorCode::bad_data, path(first_step_) + " records '" + text + "' as its --" +
                                         flag + ", which is no such number; give the flag");
  }
  return value;
}

bool Run::changes(const std::string& flag) const {
  return saved(flag).value_or(choices_.at(flag)) != choices_.at(flag);
}

int Run::saved_version() const {
  const std::string text = saved(version_key).value_or("1");
  for (int version = 1; version <= newest_version; ++version) {
    if (text == std::to_string(version)) return version;
  }
  throw Error(ErrorCode::unsupported, path(first_step_) + " holds training state " + text +
                                          ", which needs a newer release of this program");
}

void Run::require_same(const Metadata& identity) const {
  std::string differences;
  for (const auto& [flag, value] : identity) {
    const std::optional<std::string> was = saved(flag);
    if (!was) {
      throw Error(ErrorCode::bad_data, path(first_step_) + " is not a checkpoint of this program");
    }
    if (*was == value) continue;
    if (!differences.empty()) differences += "; and ";
    differences += "--" + flag + " " + *was + ", not " + value;
  }
  if (differences.empty()) return;
  throw Error(ErrorCode::invalid_argument,
              path(first_step_) + " is from a run with " + differences +
                  ". Resume with the same, or start anew with another " + folder_flag_);
}

void Run::require_choices() const {
  std::string flags;
  for (const std::string& flag : unknown_flags_) flags += (flags.empty() ? "--" : " and --") + flag;
  if (flags.empty()) return;
  throw Error(ErrorCode::invalid_argument,
              path(first_step_) + " does not record the run's " + flags +
                  ". Give what the run had once more, and it is kept from then on");
}

void Run::announce() const {
  std::string line = "Resuming from " + path(first_step_);
  for (const char* joint = " with --"; const auto& [flag, value] : choices_) {
    line += std::exchange(joint, " --") + flag + " " + value;
    if (changes(flag)) line += " (it was " + saved_.at(flag) + ")";
  }
  std::fprintf(stderr, "%s\n", printable(line).c_str());
}

void Run::resume(const Identity& identity, const AdamW& optimizer) {
  identity_ = identity(newest_version);
  if (newest_) {
    const int version = saved_version();
    require_same(version == newest_version ? identity_ : identity(version));
    require_choices();
    optimizer.restore(*newest_);
    newest_.reset();
    if (ranks_.rank() == 0) announce();
  }
  // With its cache empty, a resumed run lays out its memory as a new one does, and fits where that
  // did.
  optimizer.stream().device().trim();
}

std::string Run::bookmark(std::int64_t example_count) const {
  return "position=" + std::to_string(first_step_) + ",examples=" + std::to_string(example_count) +
         ",batch_size=" + identity_.at("batch") + ",seed=" + identity_.at("seed");
}

void Run::save(std::int64_t step, const AdamW& optimizer) const {
  Metadata metadata = identity_;
  metadata.insert(choices_.begin(), choices_.end());
  metadata[version_key] = std::to_string(newest_version);
  optimizer.align_replicas();
  folder_.value().save_in_background(optimizer.stream(), step, optimizer.state(),
                                     optimizer.save_options(SaveOptions().metadata(metadata)));
}

}  // namespace tenon::examples
