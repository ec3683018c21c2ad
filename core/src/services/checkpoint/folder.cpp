#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "services/checkpoint/background.hpp"
#include "services/checkpoint/save.hpp"
#include "support/log.hpp"

namespace tenon {

using checkpoint::in_quotes;

namespace {

constexpr std::string_view step_prefix = "step-";

std::string file_name(std::int64_t step) {
  const std::string digits = std::to_string(step);
  return std::string(step_prefix) + std::string(8 - std::min<std::size_t>(8, digits.size()), '0') +
         digits + ".safetensors";
}

std::optional<std::int64_t> step_named(const std::string& name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  std::int64_t step = -1;
  std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == file_name(step) ? std::optional(step) : std::nullopt;
}

// Steps above `saved` do not count. They are damaged, or another run's, and counting them could
// remove the only step that this run can resume from.
void remove_old_steps(const CheckpointFolder& folder, std::int64_t saved, std::size_t keep) {
  try {
    std::vector<std::int64_t> steps = folder.steps();
    std::erase_if(steps, [&](std::int64_t step) { return step > saved; });
    for (std::size_t i = 0; i + keep < steps.size(); ++i) {
      const std::string path = folder.path(steps[i]);
      if (::unlink(path.c_str()) != 0 && errno != ENOENT) {
        checkpoint::throw_file_error("remove", path, errno);
      }
    }
  } catch (const Error& error) {
    detail::log(LogLevel::warning, std::string("older checkpoints stay: ") + error.what());
  }
}

}  // namespace

struct CheckpointFolder::State {
  checkpoint::Path folder;
  std::size_t keep;

  checkpoint::Save save_of(const CheckpointFolder& owner, const Stream& stream, std::int64_t step,
                           const NamedTensors& tensors, const SaveOptions& options) const {
    checkpoint::Save save = checkpoint::prepare(
        options, [&] { return checkpoint::Save(stream, owner.path(step), tensors, options); });
    save.before_writing = [path = folder] { checkpoint::make_folder(path); };
    if (keep > 0) {
      save.after_commit = [owner, step, count = keep] { remove_old_steps(owner, step, count); };
    }
    return save;
  }
};

CheckpointFolder::CheckpointFolder(const std::string& path, int keep) {
  if (keep < 0) {
    throw Error(ErrorCode::invalid_argument,
                "a checkpoint folder cannot keep " + std::to_string(keep) + " steps; 0 keeps all");
  }
  state_ = std::make_shared<State>(
      State{checkpoint::absolute_path(path), static_cast<std::size_t>(keep)});
}

void CheckpointFolder::save(const Stream& stream, std::int64_t step, const NamedTensors& tensors,
                            const SaveOptions& options) const {
  state_->save_of(*this, stream, step, tensors, options).run();
}

PendingSave CheckpointFolder::save_in_background(const Stream& stream, std::int64_t step,
                                                 const NamedTensors& tensors,
                                                 const SaveOptions& options) const {
  return checkpoint::start_in_background(state_->save_of(*this, stream, step, tensors, options));
}

std::vector<std::int64_t> CheckpointFolder::steps() const {
  std::vector<std::int64_t> steps;
  try {
    for (const std::string& name : checkpoint::list_folder(state_->folder)) {
      if (const std::optional<std::int64_t> step = step_named(name)) steps.push_back(*step);
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
  }
  std::ranges::sort(steps);
  return steps;
}

std::optional<std::int64_t> CheckpointFolder::newest() const {
  std::vector<std::int64_t> left = steps();
  if (left.empty()) return std::nullopt;
  std::string first_problem;
  while (!left.empty()) {
    const std::int64_t step = left.back();
    left.pop_back();
    try {
      Checkpoint(path(step)).verify();
      return step;
    } catch (const Error& error) {
      // A writer may have removed it just now, having saved a later one.
      if (error.code() == ErrorCode::not_found && !std::ranges::binary_search(steps(), step)) {
        return newest();
      }
      // A newer Tenon's file, or another user's, may be whole, and the run would overwrite it.
      const bool forbidden = ::access(path(step).c_str(), R_OK) != 0 && errno == EACCES;
      if (forbidden || error.code() == ErrorCode::unsupported) throw;
      detail::log(LogLevel::warning, "passing over the checkpoint of step " + std::to_string(step) +
                                         ": " + error.what());
      if (first_problem.empty()) first_problem = error.what();
    }
  }
  throw Error(ErrorCode::bad_data,
              "no checkpoint in " + in_quotes(state_->folder.native()) +
                  " is whole; move them away to start afresh. The newest: " + first_problem);
}

std::string CheckpointFolder::path(std::int64_t step) const {
  if (step < 0) {
    throw Error(ErrorCode::invalid_argument,
                "a checkpoint's step cannot be negative, as " + std::to_string(step) + " is");
  }
  return state_->folder / file_name(step);
}

}  // namespace tenon
