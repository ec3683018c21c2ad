#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <mutex>
#include <set>

#include "services/checkpoint/background.hpp"
#include "services/checkpoint/leftovers.hpp"
#include "services/checkpoint/save.hpp"
#include "support/log.hpp"

namespace tenon {

using checkpoint::in_quotes;
using checkpoint::Path;

namespace {

using Steps = std::vector<std::int64_t>;  // ascending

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

Steps steps_in(const Path& folder) {
  return checkpoint::needing_memory("listing", folder.native(), [&] {
    Steps steps;
    try {
      for (const std::string& name : checkpoint::list_folder(folder)) {
        if (const std::optional<std::int64_t> step = step_named(name)) steps.push_back(*step);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found) throw;
    }
    std::ranges::sort(steps);
    return steps;
  });
}

// The lowest goes first, so that the highest step is the old one until it is the new one.
void abandon_steps(const Path& folder, std::span<const std::int64_t> steps) {
  if (steps.empty()) return;
  for (const std::int64_t step : steps) {
    checkpoint::set_aside(folder / file_name(step), "abandoned");
  }
  checkpoint::sync_folder(folder);
  detail::log(LogLevel::warning, "the run in " + in_quotes(folder.native()) +
                                     " has gone back, so its steps from " +
                                     std::to_string(steps.front()) + " on are now abandoned-*");
}

void remove_steps(const Path& folder, std::span<const std::int64_t> steps) {
  for (const std::int64_t step : steps) {
    const Path path = folder / file_name(step);
    if (::unlink(path.c_str()) == 0 || errno == ENOENT) continue;
    const std::string reason = std::generic_category().message(errno);
    return detail::log(LogLevel::warning, "older checkpoints stay: cannot remove " +
                                              in_quotes(path.native()) + ": " + reason);
  }
}

}  // namespace

// Two things keep other jobs out. A lock stops one that runs at the same time. And a save is
// refused if the highest step is new to it, which shows a job that came and went, one in this
// process, or one on a file system without locks.
struct CheckpointFolder::State {
  Path folder;
  std::size_t keep = 0;

  mutable std::mutex mutex;  // guards the rest, and is held through a commit
  mutable checkpoint::File lock;
  mutable bool has_looked = false;
  mutable std::set<std::int64_t> known;  // the steps that this run has found here, or saved
  mutable std::size_t rest = 0;          // the saves to go before the folder is listed again

  void note(const Steps& steps) const {
    has_looked = true;
    known.insert(steps.begin(), steps.end());
  }

  // A lock of fcntl's kind belongs to the process, so no child that it forks keeps it.
  void claim() const {
    checkpoint::make_folder(folder);
    if (lock.descriptor() < 0 || !lock.is_current()) {
      lock = checkpoint::File(folder / ".tenon-lock", O_RDWR | O_CREAT);
      // Whoever may write in the folder may go on with the run.
      if (struct stat status{}; ::stat(folder.c_str(), &status) == 0) {
        ::fchmod(lock.descriptor(), status.st_mode & 0666);
      }
    }
    struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (::fcntl(lock.descriptor(), F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES)) {
      throw Error(ErrorCode::busy, "another job is using the folder " + in_quotes(folder.native()) +
                                       "; give each run its own");
    }
  }

  // Gives the steps that saving `step` may have to remove or abandon, and perhaps more.
  Steps admit(std::int64_t step) const {
    claim();
    if (rest > 0 && step > *known.rbegin()) return {};
    Steps steps = steps_in(folder);
    if (has_looked && !steps.empty() && !known.contains(steps.back())) {
      throw Error(ErrorCode::busy, "another job has saved step " + std::to_string(steps.back()) +
                                       " in the folder " + in_quotes(folder.native()) +
                                       " since this one began; give each run its own");
    }
    note(steps);
    return steps;
  }

  void commit(std::int64_t step, const std::function<void()>& put_in_place) const {
    const std::lock_guard guard(mutex);
    const Steps steps = admit(step);
    known.insert(step);
    if (keep == 0) {
      rest =
          steps.empty() && rest > 0 ? rest - 1 : steps.size() / checkpoint::files_listed_per_save;
    }
    put_in_place();
    checkpoint::with_context("the new checkpoint is in place, but so are later ones: ", [&] {
      abandon_steps(folder, {std::ranges::upper_bound(steps, step), steps.end()});
    });
    const std::span older(steps.begin(), std::ranges::lower_bound(steps, step));
    if (keep > 0 && older.size() >= keep)
      remove_steps(folder, older.first(older.size() + 1 - keep));
  }

  static checkpoint::Save save_of(const CheckpointFolder& owner, const Stream& stream,
                                  std::int64_t step, const NamedTensors& tensors,
                                  const SaveOptions& options) {
    return checkpoint::prepare(options, [&] {
      checkpoint::Save save(stream, owner.path(step), tensors, options);
      save.before_writing = [state = owner.state_, step] {
        const std::lock_guard guard(state->mutex);
        state->admit(step);
      };
      save.commit = std::bind_front(&State::commit, owner.state_, step);
      return save;
    });
  }
};

CheckpointFolder::CheckpointFolder(const std::string& path, int keep) {
  if (keep < 0) {
    throw Error(ErrorCode::invalid_argument,
                "a checkpoint folder cannot keep " + std::to_string(keep) + " steps; 0 keeps all");
  }
  const auto state = std::make_shared<State>();
  state->folder = checkpoint::absolute_path(path);
  state->keep = static_cast<std::size_t>(keep);
  state_ = state;
  try {
    state->note(steps());
  } catch (const Error&) {
    state->has_looked = false;  // the first call that needs the folder says what is wrong with it
  }
}

void CheckpointFolder::claim() const {
  const std::lock_guard guard(state_->mutex);
  state_->claim();
}

void CheckpointFolder::save(const Stream& stream, std::int64_t step, const NamedTensors& tensors,
                            const SaveOptions& options) const {
  State::save_of(*this, stream, step, tensors, options).run();
}

PendingSave CheckpointFolder::save_in_background(const Stream& stream, std::int64_t step,
                                                 const NamedTensors& tensors,
                                                 const SaveOptions& options) const {
  return checkpoint::start_in_background(State::save_of(*this, stream, step, tensors, options));
}

std::vector<std::int64_t> CheckpointFolder::steps() const { return steps_in(state_->folder); }

std::optional<std::int64_t> CheckpointFolder::newest() const {
  Steps left;
  {
    const std::lock_guard guard(state_->mutex);
    left = steps();
    state_->note(left);
  }
  if (left.empty()) return std::nullopt;
  std::string first_problem;
  for (; !left.empty(); left.pop_back()) {
    const std::int64_t step = left.back();
    try {
      Checkpoint(path(step)).verify();
      return step;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_data) {
        // A writer may have removed it just now, having saved another.
        if (!std::ranges::binary_search(steps(), step)) return newest();
        throw;  // a file that cannot be read now, or by this Tenon, may be whole
      }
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
