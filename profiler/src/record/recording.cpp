#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <exception>
#include <system_error>
#include <thread>

#include "record/recorder.hpp"
#include "rings/attach.hpp"
#include "tenon/error.hpp"
#include "tenon/profiler.hpp"

namespace tenon::profiler {
namespace {

// For where no caller can catch an error.
template <typename Stop>
void stop_or_report(Stop stop) noexcept {
  try {
    stop();
  } catch (const std::exception& error) {
    detail::report_lost_work(std::string("a recording failed: ") + error.what());
  }
}

}  // namespace

class Recording::State {
 public:
  State(const std::string& path, const RecorderOptions& options) : recorder_(path, options) {
    recorder_.start();
    try {
      const std::string problem = detail::trace_attach(recorder_.folder());
      if (!problem.empty()) throw Error(ErrorCode::io, "cannot record to " + path + ": " + problem);
      drainer_ = std::jthread([this](const std::stop_token& token) { drain_until(token); });
    } catch (const std::system_error& error) {
      detail::trace_detach();
      throw Error(ErrorCode::out_of_memory,
                  "cannot start a thread to record to " + path + ": " + error.what());
    }
    under_way_ = this;
    // A program may call exit while its Recording lives, and then that is never destroyed.
    [[maybe_unused]] static const int registered =
        std::atexit([] { stop_or_report([] { stop(under_way_); }); });
  }

  static bool is_under_way() {
    const State* const state = under_way_;
    return state != nullptr && state->owner_ == getpid();
  }

  // Completes the file and deletes `state`, unless another call has done so.
  static void stop(State* state) {
    if (state == nullptr || !under_way_.compare_exchange_strong(state, nullptr)) return;
    if (state->owner_ != getpid()) {
      // In a forked child, the file and the thread are the parent's.
      [[maybe_unused]] static State* volatile inherited;  // keeps leak checkers quiet
      inherited = state;
      return;
    }
    std::unique_ptr<State>(state)->finish();
  }

 private:
  void drain_until(const std::stop_token& token) {
    try {
      while (!token.stop_requested()) {
        if (!recorder_.drain()) std::this_thread::sleep_for(Recorder::period);
      }
    } catch (...) {
      recorder_.stop();
      failure_ = std::current_exception();
    }
  }

  void finish() {
    detail::trace_detach();
    drainer_.request_stop();
    drainer_.join();
    if (failure_) std::rethrow_exception(failure_);
    recorder_.finish(std::nullopt);
  }

  static inline std::atomic<State*> under_way_ = nullptr;

  pid_t owner_ = getpid();
  Recorder recorder_;
  std::exception_ptr failure_;
  std::jthread drainer_;
};

Recording::Recording(const std::string& path, std::uint64_t max_bytes) {
  // Checked first, so that the file of the recording under way is not emptied.
  if (detail::trace_attached() || State::is_under_way()) {
    throw Error(ErrorCode::busy,
                "cannot record to " + path +
                    ": this process is already being recorded, by tenon-prof or another Recording");
  }
  RecorderOptions options;
  if (max_bytes != 0) options.max_bytes = max_bytes;
  state_ = std::make_unique<State>(path, options);
}

Recording::~Recording() {
  stop_or_report([this] { stop(); });
}

Recording::Recording(Recording&&) noexcept = default;

Recording& Recording::operator=(Recording&& other) noexcept {
  Recording replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

void Recording::stop() { State::stop(state_.release()); }

}  // namespace tenon::profiler
