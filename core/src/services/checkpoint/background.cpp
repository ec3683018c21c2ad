#include "services/checkpoint/background.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "operators/tensor/tensor_state.hpp"
#include "rings/attach.hpp"
#include "runtime/device/background.hpp"
#include "runtime/stream/host_access.hpp"
#include "services/checkpoint/save.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "tenon/transfer.hpp"

namespace tenon {

struct detail::SaveState {
  const pid_t process = getpid();
  std::mutex joining;
  std::thread thread;
  std::thread::id id;  // the thread's, which joining does not change
  std::exception_ptr error;
  std::atomic<bool> done = false;
  std::atomic<bool> joined = false;
  std::atomic<bool> reported = false;

  void join() {
    const std::lock_guard lock(joining);
    if (thread.joinable()) thread.join();
    joined = true;
  }
};

namespace checkpoint {
namespace {

using detail::SaveState;

// The saves whose threads have yet to be joined, or whose errors have yet to be thrown.
struct Unfinished {
  std::mutex mutex;
  std::vector<std::shared_ptr<SaveState>> saves;
  // In a forked child, the parent's: it can be neither used nor destroyed.
  Unfinished* inherited = nullptr;
};

Unfinished& unfinished() {
  static Unfinished* list = [] {
    pthread_atfork(nullptr, nullptr, [] { list = new Unfinished{.inherited = list}; });
    return new Unfinished;
  }();
  return *list;
}

// In the tensors' own dtypes, since a cast is checked on the host. Empty if there is no room for
// it.
std::optional<NamedTensors> take_snapshot(const Save& save) {
  const Device device = save.stream.device();
  std::uint64_t needed = 0;
  for (const auto& [name, tensor] : save.tensors) needed += tensor.byte_count();
  // Where memory is the host's, asking for too much succeeds, and the process is killed later.
  const bool grows = device.statistic(Statistic::live_bytes) + needed >
                     device.statistic(Statistic::reserved_bytes);
  if (grows && needed > device.free_bytes()) return std::nullopt;
  try {
    NamedTensors snapshot;
    for (const auto& [name, tensor] : save.tensors) {
      snapshot.emplace_hint(snapshot.end(), name,
                            empty(save.stream, tensor.shape(), tensor.dtype()));
    }
    for (const auto& [name, tensor] : save.tensors) copy(save.stream, tensor, snapshot.at(name));
    return snapshot;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    return std::nullopt;
  }
}

// On the program's stream, each block's download would queue behind a step, and delay the next.
Stream own_stream_beside(const Stream& stream) {
  try {
    return detail::create_hidden_stream(stream.device(), "background save");
  } catch (const Error&) {
    return stream;  // the device has no stream to spare
  }
}

// Writing the first tensors while the rest are copied would take cores and memory bandwidth from
// the copies, which hold up the program's stream.
void wait_for_snapshot(const NamedTensors& snapshot) {
  using namespace detail;
  Findings findings;
  for (auto tensor = snapshot.rbegin(); tensor != snapshot.rend(); ++tensor) {
    const Findings own =
        wait_for_access(*state_of(tensor->second).storage, false, hooks::WaitCause::host_step);
    findings.insert(findings.end(), own.begin(), own.end());
  }
  raise(findings, Finding::Audience::saves);
}

// For exit. A save that has failed, with no one told, is lost work.
void finish_saves() noexcept {
  for (;;) {
    try {
      return wait_for_saves();
    } catch (const std::exception& error) {
      detail::report_lost_work(std::string("a background save failed: ") + error.what());
    } catch (...) {
      detail::report_lost_work("a background save was stopped by its progress function");
    }
  }
}

PendingSave launch(Save save) {
  detail::finish_before_exit(finish_saves);
  const auto state = std::make_shared<SaveState>();
  const Device device = save.stream.device();
  const auto freed = std::make_shared<std::promise<void>>();
  const std::shared_future<void> snapshot_freed = freed->get_future();
  Unfinished& list = unfinished();
  std::unique_lock lock(list.mutex);
  list.saves.reserve(list.saves.size() + 1);
  state->thread = detail::start_thread([&result = *state, job = std::move(save), freed]() mutable {
    try {
      // Moved here, so that the snapshot is free again when the save is seen to be done.
      const Save own = std::move(job);
      wait_for_snapshot(own.tensors);
      own.run_behind();
    } catch (...) {
      result.error = std::current_exception();
    }
    freed->set_value();
    result.done = true;
  });
  state->id = state->thread.get_id();
  list.saves.push_back(state);
  lock.unlock();
  detail::note_loan(device, state->id, snapshot_freed);
  return detail::CheckpointAccess::pending(state);
}

// Of the saves that have been waited for, the oldest that has failed with no one told.
void throw_failure() {
  Unfinished& list = unfinished();
  const std::lock_guard lock(list.mutex);
  for (const auto& save : list.saves) {
    if (save->joined && save->error && !save->reported.exchange(true))
      std::rethrow_exception(save->error);
  }
}

}  // namespace

PendingSave start_in_background(Save save) {
  // The collectives of a second thread would interleave with the program's own.
  // Once exit has done its waiting, nothing would wait for one.
  if (save.settings.ranks.size() == 1 && !detail::exiting) {
    wait_for_earlier_saves();
    save.check();
    // The snapshot is this thread's until the save's has it. Destroying the promise ends the loan.
    std::promise<void> handed_over;
    detail::note_loan(save.stream.device(), std::this_thread::get_id(), handed_over.get_future());
    if (std::optional<NamedTensors> snapshot = take_snapshot(save)) {
      save.tensors = std::move(*snapshot);
      save.stream = own_stream_beside(save.stream);
      const PendingSave pending = launch(std::move(save));
      throw_earlier_failure("has been started");
      return pending;
    }
    detail::log(LogLevel::info, "a snapshot does not fit on " + save.stream.device().name() +
                                    ", so saving " + in_quotes(save.path.native()) + " blocks");
  }
  save.run();
  return {};
}

void wait_for_earlier_saves() {
  Unfinished& list = unfinished();
  std::unique_lock lock(list.mutex);
  const auto saves = list.saves;
  lock.unlock();
  for (const auto& save : saves) {
    // A save's own progress function may end the program, which comes here.
    if (save->id != std::this_thread::get_id()) save->join();
  }
  lock.lock();
  std::erase_if(list.saves,
                [](const auto& save) { return save->joined && (!save->error || save->reported); });
}

void throw_earlier_failure(std::string_view outcome) {
  try {
    throw_failure();
  } catch (const Error& error) {
    detail::fail(error.code(), "this save ", outcome,
                 ", but an earlier one failed in the background: ", error.what());
  }
}

}  // namespace checkpoint

bool PendingSave::done() const { return !state_ || state_->done; }

void PendingSave::wait() const {
  if (!state_) return;
  if (state_->process != getpid()) {
    throw Error(ErrorCode::invalid_state, "a forked child cannot wait for its parent's save");
  }
  state_->join();
  state_->reported = true;
  if (state_->error) std::rethrow_exception(state_->error);
}

PendingSave save_in_background(const Stream& stream, const std::string& path,
                               const NamedTensors& tensors, const SaveOptions& options) {
  return checkpoint::start_in_background(checkpoint::prepare(
      options, [&] { return checkpoint::Save(stream, path, tensors, options); }));
}

void wait_for_saves() {
  checkpoint::wait_for_earlier_saves();
  checkpoint::throw_failure();
}

}  // namespace tenon
