#include <unistd.h>

#include <exception>
#include <thread>

#include "record/recorder.hpp"
#include "rings/attach.hpp"
#include "tenon/error.hpp"
#include "tenon/profiler.hpp"

namespace tenon::profiler {

class Recording::State {
 public:
  State(const std::string& path, const RecorderOptions& options) : recorder_(path, options) {
    recorder_.start();
    const std::string problem = detail::trace_attach(recorder_.folder());
    if (!problem.empty()) throw Error(ErrorCode::io, "cannot record to " + path + ": " + problem);
    drainer_ = std::jthread([this](const std::stop_token& token) {
      try {
        while (!token.stop_requested()) {
          if (!recorder_.drain()) std::this_thread::sleep_for(Recorder::period);
        }
      } catch (...) {
        recorder_.stop();
        failure_ = std::current_exception();
      }
    });
  }

  bool inherited() const { return getpid() != owner_; }

  void stop() {
    detail::trace_detach();
    drainer_.request_stop();
    drainer_.join();
    if (failure_) std::rethrow_exception(failure_);
    recorder_.finish(std::nullopt);
  }

 private:
  pid_t owner_ = getpid();
  Recorder recorder_;
  std::exception_ptr failure_;
  std::jthread drainer_;
};

Recording::Recording(const std::string& path, std::uint64_t max_bytes) {
  // Checked first, so that the file of the recording under way is not emptied.
  if (detail::trace_attached()) {
    throw Error(ErrorCode::busy,
                "cannot record to " + path +
                    ": this process is already being recorded, by tenon-prof or another Recording");
  }
  RecorderOptions options;
  if (max_bytes != 0) options.max_bytes = max_bytes;
  state_ = std::make_unique<State>(path, options);
}

Recording::~Recording() {
  try {
    stop();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a destructor cannot report it
  }
}

Recording::Recording(Recording&&) noexcept = default;

Recording& Recording::operator=(Recording&& other) noexcept {
  Recording replaced(std::move(other));
  std::swap(state_, replaced.state_);
  return *this;
}

void Recording::stop() {
  std::unique_ptr<State> state = std::move(state_);
  if (state && state->inherited()) {
    // In a forked child, the file and the thread are the parent's.
    [[maybe_unused]] const State* left = state.release();
  } else if (state) {
    state->stop();
  }
}

}  // namespace tenon::profiler
